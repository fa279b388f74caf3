-- The twin of `algorithm/sliding_window.rs`.
-- Stored as a mark, the start of the newest slice, and eleven slices, the newest first.
-- The slices are the counter's elements 1 to 11. They are spelled out, as loops are slow in Lua.

algorithms[1] = function()
  local MARK, SLICES, LAYOUT = 0x31574c53, 11, '<I4dddddddddddd'
  local unpack, EMPTY = unpack, string.rep('\0', 8 * SLICES)

  local function store(key, window)
    local value = pack(LAYOUT, MARK, window.start, unpack(window, 1, SLICES))
    store_until(key, value, window.start + window.period / 10 * SLICES)
  end

  return {
    load = function(key, window)
      local slices, position, start = load_packed(key, 100, MARK), 13, now
      local steps, width = SLICES, window.period / 10
      if slices then
        start = unpack_string('<d', slices, 5)
        steps = now > start and (now - start - (now - start) % width) / width or 0
      end
      if steps >= SLICES then
        slices, position = EMPTY, 1
      elseif steps > 0 then
        slices, position = EMPTY .. slices:sub(13), 1 + 8 * (SLICES - steps)
      end
      local a, b, c, d, e, f, g, h, i, j, k = unpack_string('<ddddddddddd', slices, position)
      local w, used = window, a + b + c + d + e + f + g + h + i + j + k
      w[1], w[2], w[3], w[4], w[5], w[6], w[7], w[8], w[9], w[10], w[11] = a, b, c, d, e, f, g, h, i, j, k
      w.used, w.start = used, used > 0 and start + steps * width or now
    end,

    report = function(w)
      local out, n = reply, replied
      out[n + 1], out[n + 2], out[n + 3], out[n + 4], out[n + 5], out[n + 6] = w[1], w[2], w[3], w[4], w[5], w[6]
      out[n + 7], out[n + 8], out[n + 9], out[n + 10], out[n + 11] = w[7], w[8], w[9], w[10], w[11]
      out[n + 12], replied = w.start, n + 12
    end,

    charge = function(key, window, cost)
      window[1] = window[1] + cost
      store(key, window)
    end,

    refund = function(key, window)
      local index = (window.start - window.stamp) / (window.period / 10) + 1
      if window.used > 0 and window[index] then
        window[index] = math.max(window[index] - window.cost, 0)
        store(key, window)
      end
    end,
  }
end
