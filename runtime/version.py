"""The release's number. The package metadata takes it from here."""

VERSION = "0.2.0.dev0"
