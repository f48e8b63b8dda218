# Traefik asks dripgate about each request: `traefik --configFile traefik.yaml`, in this folder.
# See docs/gateways.md.

global:
  checkNewVersion: false
  sendAnonymousUsage: false

entryPoints:
  web:
    address: 0.0.0.0:8080
    http:
      # Here it covers every router. To limit only some, name it in theirs.
      middlewares: [dripgate@file]

providers:
  file:
    filename: traefik-routes.yaml
