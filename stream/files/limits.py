"""Bounds on input, each well above real use. docs/files.md lists them."""

MB = 1 << 20

LINE_BYTES = 1 * MB
COLUMNS = 2_000
JSON_DEPTH = 32
LABEL_CHARACTERS = 1_000  # of a key, an id or a field's name
REJECTS = 100_000
JSON_DOCUMENT_BYTES = 64 * MB  # an array is parsed whole
WORKBOOK_BYTES = 256 * MB  # unpacked; so is a sheet
UNPACKED_BYTES = 256 * MB  # any compressed file may reach this size,
UNPACKED_RATIO = 200  # and beyond it this multiple of its own
