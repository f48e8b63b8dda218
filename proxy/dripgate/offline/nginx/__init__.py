"""`dripgate import-nginx`: an nginx configuration as dripgate's YAML.

`reader` makes one tree of the `tokens`. `sites` picks the servers, and `locations` flattens each
one's. `zones` and `variables` translate the limits. `convert` joins these, and `writer` prints the
result. The rest depends on the `mode`:

- `full` takes nginx's place. `routes` gives each route its destination (`proxying`, `upstreams`)
  and its deny rules (`access`, `conditions`, `address_lists`).
- `in_front` and `deciding` keep nginx. They take their routes from `limit_routes`, which follows
  nginx's `redirects`, and print the `changes` that nginx needs.

Nothing is guessed, and nothing is lost in silence: see `report` and `leftovers`. A check that
cannot be carried over closes its route.
"""

from dripgate.offline.nginx.convert import Imported, import_nginx
from dripgate.offline.nginx.tree import NginxError

__all__ = ["Imported", "NginxError", "import_nginx"]
