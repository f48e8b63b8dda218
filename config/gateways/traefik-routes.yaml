# The routing configuration that traefik.yaml names.

http:
  middlewares:
    # Traefik waits 30 s for the answer. While dripgate is down, clients get 500. It has no setting
    # for either.
    dripgate:
      forwardAuth:
        address: http://127.0.0.1:8082/
        # Traefik describes the request itself, and ignores a client's forwarding headers.
        trustForwardHeader: false

  # Your site.
  routers:
    app:
      rule: PathPrefix(`/`)
      service: app
  services:
    app:
      loadBalancer:
        servers:
          - url: http://127.0.0.1:8000
