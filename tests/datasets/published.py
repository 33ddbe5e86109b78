"""Small datasets in the published formats, and a server on this machine that stands in for their hosts."""

import gzip
import hashlib
import io
import pickle
import struct
import tarfile
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest

from gradwell.datasets import catalog
from gradwell.vision import datasets
from gradwell.vision.models import pretrained

GREY = np.random.default_rng(0).integers(256, size=(30, 28, 28), dtype=np.uint8)
COLOR = np.random.default_rng(1).integers(256, size=(12, 3, 32, 32), dtype=np.uint8)
LABELS = np.arange(30, dtype=np.uint8) * 7 % 10
NAMES = [f"kind {number}" for number in range(10)]


def idx(array):
    return struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()


def idx_files(labels=LABELS):
    """20 images to train on, and 10 to test."""
    files = {}
    for prefix, rows in ("train", slice(20)), ("t10k", slice(20, 30)):
        files[f"{prefix}-images-idx3-ubyte.gz"] = gzip.compress(idx(GREY[rows]), mtime=0)
        files[f"{prefix}-labels-idx1-ubyte.gz"] = gzip.compress(idx(labels[rows]), mtime=0)
    return files


def cifar_files(source, protocol=2):
    """10 images to train on, and 2 to test."""
    files = {source.meta: {source.names_key: NAMES}}
    for split, rows in ("train", np.arange(10)), ("test", np.arange(10, 12)):
        for name, own in zip(source.batches[split], np.split(rows, len(source.batches[split]))):
            files[name] = {"data": COLOR[own].reshape(-1, 3072), source.label_key: list(LABELS[own])}
    return {f"{source.folder}/{name}": pickle.dumps(each, protocol) for name, each in files.items()}


def archive(files):
    with tarfile.open(fileobj=(packed := io.BytesIO()), mode="w") as tar:
        for name, contents in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(contents)
            tar.addfile(member, io.BytesIO(contents))
    return gzip.compress(packed.getvalue(), 1, mtime=0)


def write(folder, files):
    for name, contents in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(contents)


def md5(contents):
    return f"md5:{hashlib.md5(contents).hexdigest()}"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.asked.append(self.path)
        contents = self.server.files.get(self.path[1:])
        if contents is None:
            return self.send_error(404)
        self.send_response(200)
        self.send_header("Content-Length", str(len(contents) + self.server.withheld))
        self.end_headers()
        self.wfile.write(contents)

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def host(monkeypatch, tmp_path):
    """Every address leads here. `files` is what it has, and `asked` the paths that were requested."""
    server = HTTPServer(("127.0.0.1", 0), Handler)
    server.files, server.asked, server.withheld = idx_files(), [], 0
    url = f"http://127.0.0.1:{server.server_port}/"
    for name, kind in zip(catalog.SOURCES, ("MNIST", "FashionMNIST", "CIFAR10", "CIFAR100")):
        source = catalog.SOURCES[name]
        if isinstance(source, catalog.IdxSource):
            checksums = {file: md5(server.files[file]) for file in source.checksums}
            source = replace(source, mirrors=(f"{url}gone/", url), checksums=checksums, packaged=None)
        else:
            file = source.url.rpartition("/")[2]
            server.files[file] = archive(cifar_files(source))
            source = replace(source, url=url + file, checksum=md5(server.files[file]))
        monkeypatch.setitem(catalog.SOURCES, name, source)
        monkeypatch.setattr(getattr(datasets, kind), "_source", source)
    monkeypatch.setattr(pretrained, "HOST", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("GRADWELL_DATA_DIR", str(tmp_path / "data"))
    monkeypatch.setenv("TORCH_HOME", str(tmp_path / "torch"))
    threading.Thread(target=server.serve_forever, args=(0.005,)).start()
    yield server
    server.shutdown()
    server.server_close()
