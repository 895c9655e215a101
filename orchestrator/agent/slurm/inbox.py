"""Pass messages to the wrapper of a process on a node, and its stacks back, through files.

A running attempt has a folder in which anybody may leave a message. It is gone when the attempt is.
"""

import os
from contextlib import suppress
from typing import Dict, Optional, Type, TypeVar

from orchestrator.agent.system import store
from orchestrator.core.model.folders import Folders
from orchestrator.core.model.stack import ProcessStacks
from orchestrator.core.wire import codec, frames, messages

T = TypeVar("T")

_MESSAGE = ".message"
_ANSWER = ".stacks"


class Inbox:
    def __init__(self, folders: Folders, process: str) -> None:
        self._folder = f"{folders.process(process)}/inbox"
        self._silence = f"{self._folder}/silence.json"

    # The process's own task calls these.

    def create(self) -> None:
        os.makedirs(self._folder, exist_ok=True)

    def remove(self) -> None:
        store.remove_tree(self._folder)

    def take_messages(self) -> Dict[str, messages.Message]:
        """Return the messages that wait, by their ids, and remove them."""
        found = {}
        for name in sorted(store.listing(self._folder)):
            message_id, suffix = os.path.splitext(name)
            if suffix == _MESSAGE:
                data = store.read(f"{self._folder}/{name}") or b""
                store.remove(f"{self._folder}/{name}")
                with suppress(*codec.MALFORMED):
                    (frame,) = frames.Unpacker().feed(data)
                    found[message_id] = messages.parse(frame)
        return found

    def answer(self, message_id: str, stacks: ProcessStacks) -> None:
        store.write(f"{self._folder}/{message_id}{_ANSWER}", codec.dumps(stacks))

    def publish_silence(self, silence: messages.Silence) -> None:
        store.write(self._silence, codec.dumps(silence))

    # Other tasks and the login node call these.

    def post(self, message: messages.Message) -> str:
        """Leave a message, and return its id. Raise FileNotFoundError if no attempt runs."""
        message_id = os.urandom(6).hex()
        store.write(f"{self._folder}/{message_id}{_MESSAGE}", message.pack())
        return message_id

    def take_answer(self, message_id: str) -> Optional[ProcessStacks]:
        stacks = self._load_fresh(ProcessStacks, f"{self._folder}/{message_id}{_ANSWER}")
        if stacks:
            self.withdraw(message_id)
        return stacks

    def withdraw(self, message_id: str) -> None:
        for suffix in (_MESSAGE, _ANSWER):
            store.remove(f"{self._folder}/{message_id}{suffix}")

    def silence(self) -> Optional[messages.Silence]:
        return self._load_fresh(messages.Silence, self._silence)

    def _load_fresh(self, kind: Type[T], path: str) -> Optional[T]:
        # NFS answers from its memory of a folder until the folder is opened, as listing it does.
        if os.path.basename(path) not in store.listing(self._folder):
            return None
        return store.load(kind, path)
