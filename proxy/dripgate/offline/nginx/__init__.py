"""`dripgate import-nginx`: an nginx configuration as dripgate's YAML.

`reader` makes one tree of the `tokens`. `sites` picks the listeners and their servers, `locations`
flattens each server's, and `routes` gives each a destination (`proxying`), its limits (`zones`,
`variables`) or a refusal (`access`). `convert` joins them, and `writer` prints the result.

Nothing is guessed. What cannot be carried over goes into the `ImportReport`, and if it was
access control, its route is closed.
"""

from dripgate.offline.nginx.convert import Imported, import_nginx
from dripgate.offline.nginx.tree import NginxError

__all__ = ["Imported", "NginxError", "import_nginx"]
