"""moto as the S3 server, with a log of its requests and a way to act on one."""

import contextlib
import logging
import os
import re
import threading
from pathlib import Path
from typing import NamedTuple

import s3fs
from moto.server import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import make_server
from werkzeug.wrappers import Response

from captioning import storage
from captioning.s3 import S3
from training.variables import with_variables

SECRET = "a-secret-that-no-job-may-show"


class Request(NamedTuple):
    who: str  # the access key, which tests set to the name of a node
    method: str
    path: str

    def fits(self, method, pattern):
        return self.method == method and bool(re.search(pattern, f"{self.who}{self.path}"))


class S3Server:
    def __init__(self):
        self.moto = DomainDispatcherApplication(create_backend_app)
        self.log, self.traps, self.failed_traps = [], [], []
        self.refusal = lambda request: None  # gives (status, code) to answer with an error
        self.lock = threading.Lock()
        self.http = make_server("127.0.0.1", 0, self, threaded=True)

    def __call__(self, environ, respond):
        key = re.search("Credential=([^/]+)", environ.get("HTTP_AUTHORIZATION", ""))
        request = Request(key and key[1], environ["REQUEST_METHOD"], environ["PATH_INFO"])
        if refusal := self.spring_traps(request) or self.refusal(request):
            environ["wsgi.input"].read(int(environ.get("CONTENT_LENGTH") or 0))
            status, code = refusal
            body = f"<Error><Code>{code}</Code><Message>{code}</Message></Error>"
            # A Response leaves out the body for HEAD, as S3 does. Clients take one there for a broken answer.
            return Response(body, status, mimetype="application/xml")(environ, respond)
        with self.lock:
            self.log.append(request)
            return list(self.moto(environ, respond))

    def trap(self, method, pattern, count, action):
        """The `count`th request from now whose "who/path" fits calls `action(request)`, and is refused."""
        self.traps.append({"method": method, "pattern": pattern, "left": count, "action": action})

    def spring_traps(self, request):
        with self.lock:
            for trap in self.traps:
                trap["left"] -= request.fits(trap["method"], trap["pattern"])
            sprung = [trap for trap in self.traps if not trap["left"]]
            self.traps = [trap for trap in self.traps if trap["left"]]
        for trap in sprung:
            self.failed_traps.append(trap)  # the server's thread would swallow the error
            trap["action"](request)
            self.failed_traps.remove(trap)
        return (503, "ServiceUnavailable") if sprung else None

    def seen(self, method, pattern):
        return [request for request in self.log if request.fits(method, pattern)]


@contextlib.contextmanager
def running_s3():
    logging.getLogger("werkzeug").setLevel(logging.CRITICAL)
    server = S3Server()
    threading.Thread(target=server.http.serve_forever, daemon=True).start()
    variables = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{server.http.port}",
        "AWS_ACCESS_KEY_ID": "driver",
        "AWS_SECRET_ACCESS_KEY": SECRET,
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "AWS_CONFIG_FILE": os.devnull,
    }
    with with_variables(variables):
        for name in {name for name in os.environ if name.startswith("AWS_")} - variables.keys():
            del os.environ[name]
        S3.clear_instance_cache()
        s3fs.S3FileSystem(skip_instance_cache=True).call_s3("create_bucket", Bucket="bucket")
        try:
            yield server
        finally:
            S3.clear_instance_cache()
            server.http.shutdown()


def upload(source, location):
    source = Path(source)
    if source.is_file():
        storage.write_bytes(location, source.read_bytes())
    else:
        for file in source.iterdir():
            upload(file, f"{location}/{file.name}")
    return location
