"""Envoy's rate limit service (RLS), over gRPC. It needs the extra `grpc`, so import it late."""
