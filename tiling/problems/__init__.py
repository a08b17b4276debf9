"""The sizes of each family's calls, and the fields of its plans. No device is known here."""
