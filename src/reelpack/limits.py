"""The largest things reelpack writes or reads. Each lies well above real use; docs/format.md lists them."""

FRAME_SIDE = 16_384
FRAME_PIXELS = 1 << 27
FRAMES = 10_000_000
KEY_CHARACTERS = 4096
CHUNK_BYTES = 1 << 30
HEAD_BYTES = 512 << 20
HEAD_TEXT_BYTES = 32 << 20
MANIFEST_BYTES = 16 << 20
INDEX_GROUP_BYTES = 1 << 30
SAMPLES = 2**31 - 1
DECODED_BYTES = 4 << 30  # of buffers in memory, unless the caller allows more
