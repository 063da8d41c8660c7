from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, Info

BUCKETS_S = (0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 120, 600)


class Metrics:
    def __init__(self) -> None:
        self.registry = registry = CollectorRegistry()
        self.requests = Counter("reelcap_requests", "Caption requests", ["status"], registry=registry)
        self.stages = Histogram(
            "reelcap_stage_seconds", "A request's time", ["stage"], buckets=BUCKETS_S, registry=registry
        )
        self.open_requests = Gauge("reelcap_open_requests", "Requests admitted now", registry=registry)
        self.held_bytes = Gauge("reelcap_held_bytes", "Of the uploads admitted now", registry=registry)
        self.replicas = Gauge("reelcap_replicas", "Running replicas", registry=registry)
        self.model = Info("reelcap_model", "The model being served", registry=registry)
        self.refused_model = Gauge(
            "reelcap_model_refused", "1 while the live folder holds a model that failed", registry=registry
        )
