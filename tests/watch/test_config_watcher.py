"""Which edits of a config take effect while a role runs."""

import pytest

from delta.errors import InputError, StoreError
from delta.watch.config_watcher import RETRY_STORE_AFTER_S


def nfft_unless_32(config):
    if config.stft.nfft == 32:
        raise InputError("32 does not suit this shot")
    return config.stft.nfft


def test_an_edit_applies_once_and_only_after_a_refresh(config, tmp_path):
    assert config.edit(stft={"nfft": 32})
    assert not config.watcher.refresh()
    config.write(stft={"nfft": 16})
    shot = config.watcher.for_shot(5)
    assert (shot.stft.nfft, shot.source.path) == (32, str(tmp_path / "5.npz"))


@pytest.mark.parametrize(
    ("text", "changes", "phrase"),
    [
        ('{"source": ', {}, "config.json"),
        (None, {"transport": {"protocol": "plain"}}, "carries only one shot"),
    ],
)
def test_a_wrong_edit_is_logged_once_and_changes_nothing(config, caplog, text, changes, phrase):
    before = config.watcher.template
    assert not config.edit(text, **changes)
    assert not config.watcher.refresh()
    assert config.watcher.template is before
    (message,) = caplog.messages
    assert phrase in message


def test_an_edit_is_tried_again_if_only_the_store_was_down(config, clock, caplog):
    config.check_error = StoreError("down")
    assert not config.edit(stft={"nfft": 32})
    clock.now += RETRY_STORE_AFTER_S
    assert not config.watcher.refresh()
    assert caplog.text.count("down") == 1
    config.check_error = None
    assert not config.watcher.refresh()
    clock.now += RETRY_STORE_AFTER_S
    assert config.watcher.refresh()


def test_an_edit_that_fails_on_a_shot_is_undone(config):
    config.edit(stft={"nfft": 64})
    assert config.watcher.prepare_shot(1, nfft_unless_32) == 64
    config.edit(stft={"nfft": 32})
    assert config.watcher.prepare_shot(2, nfft_unless_32) == 64
    assert config.watcher.template.stft.nfft == 64


def test_an_edit_stays_if_the_shot_fails_without_it_too(config):
    def refuse(shot_config):
        raise InputError(f"failed with {shot_config.stft.nfft}")

    config.edit(stft={"nfft": 32})
    with pytest.raises(InputError, match="failed with 32"):
        config.watcher.prepare_shot(1, refuse)
    assert config.watcher.template.stft.nfft == 32
