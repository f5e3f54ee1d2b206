"""Runs pieces of code inside an installation, with Django set up once: a JSON string in, what it printed out."""

import io
import json
import sys
from contextlib import redirect_stdout

from django.db import connection

from draftline.core import startup

if __name__ == "__main__":
    startup.set_up_django()
    for line in sys.stdin:
        with redirect_stdout(io.StringIO()) as printed:
            exec(json.loads(line), {})
        connection.close()  # the database may be restarted before the next
        print(json.dumps(printed.getvalue()), flush=True)
