-- Sends the requests that load.py describes, and ends wrk's output with one line of JSON.
-- With "tally", it also counts the responses by status, and those that close their connection.
-- That costs wrk a table of headers for each, so timed runs go without.

local threads = {}
statuses = {}
closes = 0

function setup(thread)
  table.insert(threads, thread)
end

function init(args)
  local template, variants, sent = args[1], tonumber(args[2]), tonumber(args[3])
  local depth = tonumber(args[4])
  request = function()
    sent = sent + 1
    return template:format(sent % variants, sent):rep(depth)
  end
  if args[5] == "tally" then
    response = function(status, headers)
      statuses[status] = (statuses[status] or 0) + 1
      if (headers["Connection"] or headers["connection"]) == "close" then
        closes = closes + 1
      end
    end
  end
end

function done(summary)
  local thread, errors, tally = threads[1], summary.errors, {}
  for status, count in pairs(thread:get("statuses")) do
    table.insert(tally, string.format("[%d, %d]", status, count))
  end
  print(string.format(
    '{"responses": %d, "bytes": %d, "duration_us": %d, "error_responses": %d, '
      .. '"socket_errors": %d, "closes": %d, "tally": [%s]}',
    summary.requests,
    summary.bytes,
    summary.duration,
    errors.status,
    errors.connect + errors.read + errors.write + errors.timeout,
    thread:get("closes"),
    table.concat(tally, ", ")
  ))
end
