# Envoy asks dripgate about each request, through ext_authz: `envoy --config-path envoy.yaml`.
# See docs/gateways.md.

static_resources:
  listeners:
    - name: web
      address:
        socket_address: {address: 0.0.0.0, port_value: 8080}
      filter_chains:
        - filters:
            - name: envoy.filters.network.http_connection_manager
              typed_config:
                "@type": type.googleapis.com/envoy.extensions.filters.network.http_connection_manager.v3.HttpConnectionManager
                stat_prefix: web
                # Otherwise Envoy believes a client's X-Forwarded-For and X-Forwarded-Proto.
                use_remote_address: true

                # Your site.
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}

                http_filters:
                  # ext_authz takes a 5xx for a failure of the service, so dripgate refuses with 429
                  # and names the zone's status in a header. This filter puts that status back.
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          function envoy_on_response(response)
                            local headers = response:headers()
                            local status = headers:get("x-dripgate-status")
                            if status and headers:get(":status") == "429" then
                              headers:replace(":status", status)
                              headers:remove("x-dripgate-status")
                            end
                          end

                  - name: envoy.filters.http.ext_authz
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ext_authz.v3.ExtAuthz
                      transport_api_version: V3
                      # While dripgate is down, clients get 503. To admit them instead, say true.
                      failure_mode_allow: false
                      status_on_error: {code: ServiceUnavailable}
                      # Limits may read any header. Envoy's own would steer the check itself.
                      allowed_headers:
                        patterns: [safe_regex: {regex: "[^:].*"}]
                      disallowed_headers:
                        patterns: [prefix: x-envoy-]
                      # Otherwise a header that comes twice is joined into a new value, and a new key.
                      encode_raw_headers: true
                      http_service:
                        server_uri:
                          uri: http://dripgate
                          cluster: dripgate
                          # Longer than any delay that a zone imposes.
                          timeout: 30s
                        authorization_request:
                          headers_to_add:
                            - key: x-forwarded-for
                              value: "%DOWNSTREAM_REMOTE_ADDRESS_WITHOUT_PORT%"
                        authorization_response:
                          allowed_client_headers_on_success:
                            patterns: [prefix: ratelimit, prefix: x-ratelimit-]

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: dripgate
      connect_timeout: 1s
      # Each delayed request holds a connection, and Envoy fails the checks beyond these bounds.
      circuit_breakers:
        thresholds: [{max_connections: 20000, max_pending_requests: 20000, max_requests: 20000}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http_protocol_options: {}}
          # Shorter than dripgate's own, so that no check meets a connection that is closing.
          common_http_protocol_options: {idle_timeout: 60s}
      load_assignment:
        cluster_name: dripgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8084}

    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8000}
