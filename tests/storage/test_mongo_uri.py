"""What is said of a MongoDB URI that cannot be used. No test here connects to anything."""

import subprocess
from pathlib import Path

import pytest
from pymongo.common import URI_OPTIONS_VALIDATOR_MAP

from delta.errors import InputError
from delta.storage.mongo.uri import folder_in, new_client
from tests.support.parts import program

URI = "mongodb://me:hunter2@127.0.0.1:1/shots"


def refusal(uri):
    """Return the message with which a URI is refused."""
    with pytest.raises(InputError) as raised:
        new_client(uri)
    assert "hunter" not in str(raised.value)
    return str(raised.value)


@pytest.mark.parametrize(
    ("options", "concern"),
    [
        ("", {"w": "majority", "j": True}),
        ("?W=1", {"w": 1, "j": True}),
        ("?path=/arrays;journal=false", {"w": "majority", "j": False}),
    ],
)
def test_writes_are_journaled_on_a_majority_unless_the_uri_says_otherwise(options, concern):
    with new_client(URI + options) as client:
        assert not client.options.retry_writes
        assert client.write_concern.document == concern


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("tlsCAFil=hunter3", "option 1 is unknown: did you mean 'tlsCAFile'"),
        ("tlsCertificateKeyFilePassword=a&hunter3", "option 2 is unknown"),
        ("tls=hunter3", "tls has a value that cannot be used"),
        ("socketTimeoutMS=-1", "socketTimeoutMS has a value"),
        ("w=0", "no write is known to be stored"),
        ("w=1&w=2", "repeated or in conflict"),
        ("tlsInsecure=true&tlsAllowInvalidHostnames=true", "repeated or in conflict"),
    ],
)
def test_a_bad_option_is_named(options, words):
    assert words in refusal(f"{URI}?{options}")


@pytest.mark.parametrize("password", ["1/hunter", "1?hunter", "hunter@", "hunter:", "hunter%"])
def test_a_password_that_is_not_encoded_is_not_shown(password):
    assert "percent-encoded" in refusal(f"mongodb://127.0.0.1:{password}@127.0.0.1/shots")


@pytest.mark.slow
def test_every_option_is_either_taken_or_refused_plainly():
    messages = []
    for name in URI_OPTIONS_VALIDATOR_MAP:
        for value in ["", "hunter3", "-1", "1e400", "%00", "a:b,c", "9" * 30]:
            try:
                new_client(f"{URI}?{name}={value}").close()
            except InputError as error:
                messages.append(str(error))
    assert len(messages) > len(URI_OPTIONS_VALIDATOR_MAP)
    assert not [text for text in messages if "hunter" in text and "PEM file" not in text]


@pytest.mark.parametrize("option", ["tlsCAFile", "tlsCRLFile", "tlsCertificateKeyFile"])
@pytest.mark.parametrize(
    ("name", "cause"),
    [("absent", "No such file"), ("", "Is a directory|cannot load"), ("junk", "cannot load")],
)
def test_a_file_for_tls_that_cannot_be_used_is_named(tmp_path, option, name, cause):
    (tmp_path / "junk").write_text("-----BEGIN CERTIFICATE-----\njunk\n")
    with pytest.raises(InputError, match=f"{option} '{tmp_path / name}' .*({cause}).*PEM file"):
        new_client(f"{URI}?{option}={tmp_path / name}")


def test_an_encrypted_key_needs_its_password_in_the_uri(tmp_path):
    key, certificate, both = (tmp_path / name for name in ("key", "certificate", "both.pem"))
    request = "req -x509 -newkey ed25519 -subj /CN=test -passout pass:hunter3"
    command = [program("openssl"), *request.split(), "-keyout", key, "-out", certificate]
    subprocess.run(command, check=True, capture_output=True)
    both.write_text(key.read_text() + certificate.read_text())
    uri = f"{URI}?tlsCAFile={certificate}&tlsCertificateKeyFile={both}"
    new_client(f"{uri}&tlsCertificateKeyFilePassword=hunter3").close()
    assert "if that is encrypted" in refusal(uri)
    assert "if that is encrypted" in refusal(f"{uri}&tlsCertificateKeyFilePassword=hunter4")


def test_the_option_path_names_one_folder():
    assert folder_in(URI) is None
    assert folder_in(f"{URI}?w=1&path=/a+b%26c") == Path("/a+b&c")
    assert folder_in(f"{URI}?path=arrays") == Path.cwd() / "arrays"
    for options in ["path=", "path=/a&path=/b", "path=%00"]:
        with pytest.raises(InputError, match="does not name one folder"):
            folder_in(f"{URI}?{options}")
