from dataclasses import fields

from orchestrator.core.wire import messages

# Live runs of 77d32e9 read and send these. Messages, and fields with defaults, may be added.
RELEASED = {
    "Abort": "",
    "Assign": "trial slots serial fresh",
    "AwaitStart": "",
    "Beat": "",
    "Bye": "killed can_be_seen_off",
    "Census": "progress heard vitals",
    "Chunk": "path offset data",
    "Clash": "serial why room",
    "Cleared": "hosts",
    "Commit": "hosts patience",
    "Committed": "unproven",
    "Finish": "killed manner",
    "Go": "trials",
    "Held": "serial",
    "Hello": "host",
    "Offer": "path size",
    "Poll": "detail serial",
    "Polled": "serial vitals",
    "Refused": "message hint",
    "Release": "trial",
    "Reported": "report now",
    "Revive": "link_port failed_too",
    "Show": "process",
    "Start": "process attempt",
    "Steer": "names restart manner",
    "Stop": "process attempt state manner interrupted seeks_culprit",
    "Survey": "",
    "Surveyed": "room",
    "Want": "path offset",
    "Window": "tty tether",
}


def test_messages_keep_the_names_and_fields_of_the_first_release():
    kinds = {kind.wire_name: kind for kind in messages.Message.__subclasses__()}
    for name, released in RELEASED.items():
        assert {field.name for field in fields(kinds[name])} >= set(released.split()), name
    assert {field.name for field in fields(messages.StopOptions)} >= {"grace", "signal", "by_user"}


def test_a_renamed_message_travels_under_its_released_name():
    control = messages.Control(["w-0"], restart=True)
    assert b'["Steer",{' in control.pack()
    assert messages.parse(["Steer", {"names": ["w-0"], "restart": True}]) == control
