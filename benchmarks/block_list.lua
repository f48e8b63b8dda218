-- Sends each request for another client, as a balancer would. block_list.py gives the template.
-- Ends wrk's output with the number of responses, and that of requests that failed.

function init(args)
  local template, random = args[1], math.random
  math.randomseed(tonumber(args[2]))
  request = function()
    return template:format(random(0, 255), random(0, 255), random(0, 255))
  end
end

function done(summary)
  local errors = summary.errors
  local failed = errors.status + errors.connect + errors.read + errors.write + errors.timeout
  print(summary.requests, failed)
end
