"""Score a large archive of images on a Ray cluster, and write the verdicts as Parquet.

    pip install "ray[data]"
    python score_archive.py densenet.ood.onnx archive/ verdicts/

The Detector travels by pickle, so the workers need oodgate but none of the model's files.
"""

import argparse
from typing import Any

import ray

from runtime import Detector, InputError


class Score:
    def __init__(self, detector: Detector) -> None:
        self.detector = detector

    def __call__(self, row: dict[str, Any]) -> dict[str, Any]:
        result = {"path": row["path"], "class_name": "", "p_value": float("nan"), "is_ood": True}
        try:
            verdict = self.detector.detect(row["bytes"])
        except InputError as error:  # one damaged file must not end the job
            return result | {"error": str(error)}
        found = {key: getattr(verdict, key) for key in ("class_name", "p_value", "is_ood")}
        return result | found | {"error": ""}


def main() -> None:
    parser = argparse.ArgumentParser(description="Score an archive of images with Ray Data.")
    parser.add_argument("network")
    parser.add_argument("archive", help="a folder or a bucket's URL")
    parser.add_argument("output")
    args = parser.parse_args()
    detector = Detector(args.network, threads=1)
    ray.init(include_dashboard=False)  # joins the cluster in RAY_ADDRESS, or starts a local one
    workers = max(1, int(ray.cluster_resources()["CPU"]) - 1)  # one core reads and writes
    suffixes = ["jpg", "jpeg", "png", "webp", "bmp", "tif", "tiff"]
    files = ray.data.read_binary_files(args.archive, include_paths=True, file_extensions=suffixes)
    pool = ray.data.ActorPoolStrategy(min_size=1, max_size=workers)
    files.map(Score, fn_constructor_args=[detector], compute=pool).write_parquet(args.output)


if __name__ == "__main__":
    main()
