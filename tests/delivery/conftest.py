from types import SimpleNamespace

import pytest
import trustme

from tests.backend import PROTOCOLS


@pytest.fixture(params=PROTOCOLS)
def protocol(request):
    return request.param


@pytest.fixture
def impatient(monkeypatch):
    monkeypatch.setattr("otel_ascend.otlp.courier.PATIENCE", 0.3)


@pytest.fixture(scope="session")
def pki(tmp_path_factory):
    folder, authority = tmp_path_factory.mktemp("pki"), trustme.CA()
    client = authority.issue_cert("client.example")
    blobs = {
        "authority": authority.cert_pem,
        "other_authority": trustme.CA().cert_pem,
        "server": authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem,
        "misnamed_server": authority.issue_cert("other.example").private_key_and_cert_chain_pem,
        "client": client.cert_chain_pems[0],
        "client_key": client.private_key_pem,
    }
    for name, blob in blobs.items():
        blob.write_to_path(folder / name)
    return SimpleNamespace(**{name: folder / name for name in blobs})
