-- The twin of `algorithm/bucket.rs`.
-- Stored as a mark and five numbers: used, refilled, at, rate, and opened.

local function bucket_algorithm(resets)
  local MARK, LAYOUT = 0x31544b42, '<I4ddddd'

  -- The quotient and remainder of `a * b / divisor`, where `a * b` may be past what a double holds.
  -- The quotient is exact up to 2^53; a larger one fills any bucket.
  local function multiply_divide(a, b, divisor)
    local product = a * b
    -- `%` goes through a division, which is exact enough only up to here.
    if product < 2 ^ 52 then
      local remainder = product % divisor
      return (product - remainder) / divisor, remainder
    end
    local quotient, remainder, a_remainder = 0, 0, math.fmod(a, divisor)
    local a_quotient = (a - a_remainder) / divisor
    for bit = 52, 0, -1 do
      quotient, remainder = quotient * 2, remainder * 2
      if b >= 2 ^ bit then
        b, quotient, remainder = b - 2 ^ bit, quotient + a_quotient, remainder + a_remainder
      end
      while remainder >= divisor do
        quotient, remainder = quotient + 1, remainder - divisor
      end
    end
    return quotient, remainder
  end

  -- `used` and `refilled` after `calls` have come back and `refilled` has changed by under a period.
  local function give_back(used, refilled, calls, period)
    local carry = refilled >= period and 1 or refilled < 0 and -1 or 0
    if calls + carry < used then
      return used - calls - carry, refilled - carry * period
    end
    return 0, 0
  end

  local function store(key, bucket, used, rate)
    local at, opened = bucket.at, bucket.opened
    local expires = resets and opened + bucket.period or at + used * bucket.period / rate
    store_until(key, pack(LAYOUT, MARK, used, bucket.refilled, at, rate, opened), expires)
  end

  return {
    load = function(key, bucket)
      local stored, period = load_packed(key, 44, MARK), bucket.period
      if stored then
        local _, used, refilled, at, rate, opened = unpack_string(LAYOUT, stored)
        if now > at then
          local calls, parts = multiply_divide(now - at, rate, period)
          at, used, refilled = now, give_back(used, refilled + parts, calls, period)
        end
        if resets and now < opened + period or not resets and used > 0 then
          bucket.used, bucket.refilled, bucket.at, bucket.opened, bucket.stored_rate = used, refilled, at, opened, rate
          return
        end
      end
      bucket.used, bucket.refilled, bucket.at, bucket.stored_rate = 0, 0, now, false
      bucket.opened = now
    end,

    report = function(bucket)
      local out, n = reply, replied
      out[n + 1], out[n + 2], out[n + 3], out[n + 4] = bucket.used, bucket.refilled, bucket.at, bucket.opened
      replied = n + 4
    end,

    charge = function(key, bucket, cost)
      store(key, bucket, bucket.used + cost, bucket.rate)
    end,

    refund = function(key, bucket)
      local rate, period = bucket.stored_rate, bucket.period
      if not rate or bucket.stamp < bucket.opened then
        return
      end
      local calls, parts = multiply_divide(math.max(bucket.at - bucket.stamp, 0), math.max(rate, bucket.rate), period)
      if calls < bucket.cost then
        bucket.used, bucket.refilled = give_back(bucket.used, bucket.refilled - parts, bucket.cost - calls, period)
      end
      store(key, bucket, bucket.used, rate)
    end,
  }
end

algorithms[2] = bucket_algorithm
algorithms[3] = function()
  return bucket_algorithm(true)
end
