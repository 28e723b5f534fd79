"""alibi-detect's online MMD test on latents. It needs an older NumPy, so it runs as a script.

    PYTHON online_mmd.py IN.npz OUT.npy

IN.npz holds `reference`, `every`, and the streams as `0`, `1` and so on. OUT.npy gets, for each,
the number of the frame on which it first alarms, or -1.
"""

import sys

import numpy as np

_WINDOW, _BOOTSTRAPS_AN_ALARM = 10, 10


def main(source: str, target: str) -> None:
    """Run the detector on each stream from its start."""
    from alibi_detect.cd import MMDDriftOnline

    given = np.load(source)
    every = int(given["every"])
    detector = MMDDriftOnline(
        given["reference"],
        every,
        _WINDOW,
        backend="pytorch",
        n_bootstraps=_BOOTSTRAPS_AN_ALARM * every,
        verbose=False,
    )
    first_alarms = []
    for name in sorted(filter(str.isdecimal, given), key=int):
        detector.reset_state()
        drifts = (detector.predict(latent)["data"]["is_drift"] for latent in given[name])
        first_alarms.append(next((frame for frame, drift in enumerate(drifts) if drift), -1))
    np.save(target, first_alarms)


if __name__ == "__main__":
    main(*sys.argv[1:])
