"""How samples and datasets show themselves in a notebook."""

import base64
import html
import io

import reelpack  # Drawing lies above this layer, so it is reached by its lazy public name.
from reelpack.errors import InputError


def as_html(source: object) -> str:
    text = f"<p><code>{html.escape(repr(source))}</code></p>"
    try:
        sheet = reelpack.preview(source)
    except InputError:  # it has no pictures
        return text
    buffer = io.BytesIO()
    sheet.save(buffer, "JPEG", quality=85)
    data = base64.b64encode(buffer.getvalue()).decode()
    return f'{text}<img alt="A contact sheet" style="max-width: 100%" src="data:image/jpeg;base64,{data}">'
