# Envoy asks dripgate about each request, as its rate limit service:
# `envoy --config-path envoy-grpc.yaml`. See docs/envoy-grpc.md.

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
                # Otherwise Envoy believes a client's X-Forwarded-For.
                use_remote_address: true
                # A backend may read X_Api_Key as X-Api-Key, which no limit would have seen.
                common_http_protocol_options: {headers_with_underscores_action: DROP_HEADER}

                # Your site.
                route_config:
                  virtual_hosts:
                    - name: app
                      domains: ["*"]
                      routes:
                        - match: {prefix: /}
                          route: {cluster: app}

                http_filters:
                  - name: envoy.filters.http.lua
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.lua.v3.Lua
                      default_source_code:
                        inline_string: |
                          -- Envoy joins the values of some headers with commas, as of Authorization.
                          local function is_joined(value)
                            local words = "," .. value:lower()
                            local has_token = words:find(",%s*bearer%s") or words:find(",%s*basic%s")
                            return has_token and value:find(",")
                          end

                          -- Limits see only a header's first value, and a backend may use the last.
                          function envoy_on_request(request)
                            for _, name in ipairs({"authorization", "x-api-key"}) do
                              local headers = request:headers()
                              if headers:getNumValues(name) > 1 or is_joined(headers:get(name) or "") then
                                request:respond({[":status"] = "400"}, name .. " arrived twice\n")
                              end
                            end
                          end

                          -- Envoy refuses with 429, so dripgate names any other status in a header.
                          function envoy_on_response(response)
                            local headers = response:headers()
                            local status = headers:get("x-dripgate-status")
                            if status and headers:get(":status") == "429" then
                              headers:replace(":status", status)
                              headers:remove("x-dripgate-status")
                            end
                          end

                  - name: envoy.filters.http.ratelimit
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.ratelimit.v3.RateLimit
                      domain: dripgate
                      # Envoy's default. dripgate holds a delayed request for at most half of it.
                      timeout: 0.02s
                      # While dripgate is down or late, requests pass. To refuse them, say true.
                      failure_mode_deny: false
                      rate_limit_service:
                        transport_api_version: V3
                        grpc_service:
                          envoy_grpc: {cluster_name: dripgate}
                      rate_limits:
                        # One descriptor has all that limits read. Without skip_if_absent, a client
                        # could drop all of it by leaving out one header.
                        - actions:
                            - &address {remote_address: {}}
                            - &method
                              request_headers: {header_name: ":method", descriptor_key: method}
                            - &host
                              request_headers:
                                header_name: ":authority"
                                descriptor_key: host
                                skip_if_absent: true
                            - &path
                              request_headers:
                                header_name: ":path"
                                descriptor_key: path
                                skip_if_absent: true
                            # List each header that a zone or a rule reads: here, below and above.
                            - &authorization
                              request_headers:
                                header_name: authorization
                                descriptor_key: http_authorization
                                skip_if_absent: true
                            - &api_key
                              request_headers:
                                header_name: x-api-key
                                descriptor_key: http_x_api_key
                                skip_if_absent: true
                            - &origin
                              request_headers:
                                header_name: origin
                                descriptor_key: http_origin
                                skip_if_absent: true
                            - request_headers:
                                header_name: x-request-id
                                descriptor_key: http_x_request_id
                                skip_if_absent: true

                        # The cost of a response, for zones whose cost only the response tells. It
                        # is sent only if the backend has named one.
                        - apply_on_stream_done: true
                          hits_addend: {format: "%RESP(x-cost)%"}
                          actions:
                            - generic_key: {descriptor_key: stream_done, descriptor_value: "yes"}
                            - *address
                            - *method
                            - *host
                            - *path
                            - *authorization
                            - *api_key
                            - *origin

                  - name: envoy.filters.http.router
                    typed_config:
                      "@type": type.googleapis.com/envoy.extensions.filters.http.router.v3.Router

  clusters:
    - name: dripgate
      connect_timeout: 1s
      # Envoy fails the calls beyond these bounds, and so admits their requests.
      circuit_breakers:
        thresholds: [{max_pending_requests: 20000, max_requests: 20000}]
      typed_extension_protocol_options:
        envoy.extensions.upstreams.http.v3.HttpProtocolOptions:
          "@type": type.googleapis.com/envoy.extensions.upstreams.http.v3.HttpProtocolOptions
          explicit_http_config: {http2_protocol_options: {}}
      load_assignment:
        cluster_name: dripgate
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8085}

    - name: app
      load_assignment:
        cluster_name: app
        endpoints:
          - lb_endpoints:
              - endpoint:
                  address:
                    socket_address: {address: 127.0.0.1, port_value: 8000}
