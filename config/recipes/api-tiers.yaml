# An API where paying customers are limited by key and everybody else by address.
# A key that the map does not know counts as free, so making one up does not help.

listen: 8080

maps:
  tier:
    from: $http_x_api_key
    default: free
    values:                  # or keep them apart, with values_file: keys.yaml
      example-key-1: pro
      example-key-2: pro

zones:
  free:
    key: $remote_addr
    rate: 1r/s
    burst: 10
    nodelay: true
    when: {$tier: free}
  pro:
    key: $http_x_api_key
    rate: 100r/s
    burst: 200
    nodelay: true
    when: {$tier: pro}

routes:
  - path: /api/
    upstream: http://127.0.0.1:9000
    limits: [free, pro]
