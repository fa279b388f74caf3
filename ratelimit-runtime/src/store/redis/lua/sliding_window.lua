-- The twin of `algorithm/sliding_window.rs`.
-- Stored as 12 numbers: eleven slices, the newest first, and the time when that one starts.

local SLICES, NEWEST_START, SLIDING_LAYOUT = 11, 12, '<dddddddddddd'

local function store_slices(key, window, limit)
  local expires = window[NEWEST_START] + limit.period / 10 * SLICES
  store_until(key, pack(SLIDING_LAYOUT, unpack(window, 1, NEWEST_START)), expires)
end

algorithms[1] = {
  load = function(key, limit)
    local window, used = load_numbers(key, SLIDING_LAYOUT, NEWEST_START), 0
    if window then
      local width = limit.period / 10
      local steps = floor(max(now - window[NEWEST_START], 0) / width)
      for index = SLICES, 1, -1 do
        local slice = window[index - steps] or 0
        window[index], used = slice, used + slice
      end
      window[NEWEST_START] = window[NEWEST_START] + steps * width
    end
    if used == 0 then
      return { 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, now, used = 0 }
    end
    window.used = used
    return window
  end,

  report = function(window)
    local out, length = reply, replied
    for index = 1, NEWEST_START do
      out[length + index] = window[index]
    end
    replied = length + NEWEST_START
  end,

  charge = function(key, window, limit, cost)
    window[1] = window[1] + cost
    store_slices(key, window, limit)
  end,

  refund = function(key, window, limit)
    local index = (window[NEWEST_START] - limit.stamp) / (limit.period / 10) + 1
    if window.used > 0 and index <= SLICES and window[index] then
      window[index] = max(window[index] - limit.cost, 0)
      store_slices(key, window, limit)
    end
  end,
}
