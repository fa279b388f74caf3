-- For wrk. Arguments: a path, and how many values of `?user=` to cycle through.

local requests, sent = {}, 0

function init(arguments)
  for user = 1, tonumber(arguments[2]) do
    requests[user] = wrk.format('GET', arguments[1] .. '?user=' .. user * 7919)
  end
end

function request()
  sent = sent + 1
  return requests[sent % #requests + 1]
end

function done(summary, latency)
  local errors = summary.errors
  local broken = errors.connect + errors.read + errors.write + errors.timeout
  print(table.concat({ summary.requests, summary.duration, errors.status, latency:percentile(99), broken }, ' '))
end
