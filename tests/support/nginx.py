"""A real nginx, to compare with."""

import asyncio
from contextlib import asynccontextmanager

from tests.support.programs import need, running
from tests.support.wire import Caller, until

FRAME = """
daemon off; master_process off; pid nginx.pid; error_log error.log;
events {}
http {
    access_log off;
    client_body_temp_path .; proxy_temp_path .; fastcgi_temp_path .;
    uwsgi_temp_path .; scgi_temp_path .;
    include site.conf;
}
"""


@asynccontextmanager
async def nginx_in(folder, port):
    command = (need("nginx"), "-p", folder, "-c", folder / "nginx.conf", "-e", "stderr")
    async with running(*command, stderr=asyncio.subprocess.PIPE) as process:
        # It writes its id once it is listening.
        await until(lambda: (folder / "nginx.pid").exists() or process.returncode is not None)
        assert process.returncode is None, await process.stderr.read()
        caller = Caller(port)
        try:
            yield caller
        finally:
            caller.hang_up()
