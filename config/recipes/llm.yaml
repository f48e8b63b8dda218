# An API for language models: each customer has so many tokens a minute, and fewer a day on the
# expensive models. docs/llm.md explains it.

listen: 8080
headers: openai                 # the SDKs show refusals, and know when to retry
max_body_size: 20m
max_inspected_body: 20m         # prompts with images are large
timeouts: {read: 10m}           # an answer that is not streamed comes late

upstreams:
  models: http://127.0.0.1:8000

maps:
  customer:
    from: $bearer_token$http_x_api_key   # OpenAI's SDK sends the one, and Anthropic's the other
    values: {example-key-1: alice, example-key-2: bob}   # or values_file: keys.yaml

deny:
  - {when: {$customer: ""}, status: 401}

zones:
  requests:                     # errors use no tokens, so they need a limit of their own
    algorithm: token_bucket
    key: $remote_addr
    rate: 20r/s
    capacity: 100
  tokens:
    algorithm: token_bucket
    key: $customer
    rate: 60000r/m
    capacity: 60000
    cost: $llm_tokens
  expensive:
    algorithm: fixed_window     # resets at 00:00 UTC
    key: $customer
    limit: 200000
    window: 1d
    cost: $llm_tokens
    unless: {$body_model: [small-model, embedding-model]}   # so a new or respelt name counts

routes:
  - upstream: models
    limits: [requests, tokens, expensive]
    upgrades: []                # the tokens in a WebSocket cannot be read
