"""Ray's hook for choosing a replica. Ray's own prefix router comes only with its `llm` extra, and so with vLLM."""

import time
from typing import Any

from ray.serve.request_router import PendingRequest, ReplicaID, RequestRouter, RunningReplica

from tokenwire.ray.affinity import Ticket

# Ray passes over a replica that takes 0.1 s to say how busy it is, which a healthy one does under load.
_PATIENCE_SECONDS = 5


class PrefixRouter(RequestRouter):
    async def choose_replicas(
        self, candidate_replicas: list[RunningReplica], pending_request: PendingRequest | None = None
    ) -> list[list[RunningReplica]]:
        if pending_request is None:
            return [candidate_replicas]
        pending_request.routing_context.should_backoff = True
        ticket: Ticket = pending_request.args[0]
        by_name = {replica.replica_id.unique_id: replica for replica in candidate_replicas}
        ranks = [[by_name[name]] for name in ticket.affinity.rank(ticket, by_name)]
        return ranks if time.time() - pending_request.created_at > _PATIENCE_SECONDS else ranks[:1]

    def on_request_routed(self, pending_request: PendingRequest, replica_id: ReplicaID, result: Any) -> None:
        pending_request.args[0].replica = replica_id.unique_id
