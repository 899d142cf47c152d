"""The models that a server answers for, under their names and aliases."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from tokenwire.core.errors import ApiError
from tokenwire.core.json import Json
from tokenwire.dialects.defaults import Defaults
from tokenwire.server.breaker import Breaker
from tokenwire.server.targets import ANY_MODEL, LocalTarget, Target, UpstreamTarget


class Catalog:
    def __init__(
        self,
        targets: Iterable[Target],
        aliases: Mapping[str, Sequence[str]],
        continuing: Collection[str] = (),
        cooldown: float = 0,
    ) -> None:
        """`continuing` are the aliases that continue a failed answer. With no `cooldown`, no model is ever skipped."""
        self.targets = {target.name: target for target in targets}
        self.upstreams = [target for target in self.targets.values() if isinstance(target, UpstreamTarget)]
        self.wildcard = next((target for target in self.upstreams if target.name == ANY_MODEL), None)
        self.names = {name: [target] for name, target in self.targets.items() if target is not self.wildcard}
        """Each name that a client can be told of, with the targets to try in turn."""
        self.names |= {alias: [self.targets[name] for name in names] for alias, names in aliases.items()}
        self.continuing = continuing
        with_backup = (name for names in aliases.values() if cooldown and len(names) > 1 for name in names)
        self.breakers = {name: Breaker(name, cooldown) for name in with_backup}
        self._created = int(time.time())

    @property
    def is_plain_proxy(self) -> bool:
        """Every request goes to one upstream unchanged, so that a body need not be readable."""
        return bool(self.wildcard and not (self.names or self.wildcard.model) and self.wildcard.defaults == Defaults())

    def resolve(self, name: str | None) -> list[Target]:
        """The targets to try in turn. A request that names no model gets the first."""
        if not name:
            return [next(iter(self.targets.values()))]
        if name in self.names:
            return self.names[name]
        if self.wildcard:
            return [self.wildcard]
        message = f"The model {name[:200]!r} does not exist. This server has: {', '.join(self.names)}."
        raise ApiError(message, status=404, param="model", code="model_not_found")

    def upstreams_for(self, name: object, *, about_a_response: bool = False) -> list[Target]:
        """Where a request goes that only an upstream can answer. There may be no such place."""
        if isinstance(name, str) and name in self.names:
            return [target for target in self.names[name] if isinstance(target, UpstreamTarget)]
        # A response is named by its id alone. Any other nameless route would open an upstream's account to everybody.
        by_id = about_a_response and not name
        return [each for each in self.upstreams if each is self.wildcard or (by_id and each.relays("responses"))]

    def describe(self, name: str) -> Json:
        targets = self.resolve(name)
        described: Json = {"id": name, "object": "model", "created": self._created, "owned_by": "tokenwire"}
        if isinstance(targets[0], LocalTarget) and (length := targets[0].status().context_length):
            # Clients look for the length under either name.
            described |= {"context_length": length, "max_model_len": length}
        # An upstream does not say whether it chats, but an alias's models stand in for each other.
        answers = (target.status().chats for target in targets if isinstance(target, LocalTarget))
        if (chats := next((answer for answer in answers if answer is not None), None)) is not None:
            described["chat"] = chats
        if isinstance(targets[0], LocalTarget):
            described["vision"] = targets[0].status().reads_images
        return described

    def listing(self) -> Json:
        return {"object": "list", "data": [self.describe(name) for name in self.names]}
