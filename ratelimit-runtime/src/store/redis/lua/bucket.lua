-- The twin of `algorithm/bucket.rs`.
-- Stored as five numbers: used, refilled, at, rate, and ends (0 in a plain token bucket).

local BUCKET_LAYOUT = '<ddddd'

-- The quotient and remainder of `a * b / divisor`, where `a * b` may be past what a double holds.
-- The quotient is exact up to 2^53; a larger one fills any bucket.
local function multiply_divide(a, b, divisor)
  local fmod, product = math.fmod, a * b
  if product < 2 ^ 53 then
    local remainder = fmod(product, divisor)
    return (product - remainder) / divisor, remainder
  end
  local quotient, remainder = 0, 0
  local a_remainder = fmod(a, divisor)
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

-- Adds `calls + parts / period` to the bucket. `parts` is within one period of zero.
local function give_back(bucket, calls, parts, period)
  parts = parts + bucket.refilled
  local carry = floor(parts / period)
  if calls + carry < bucket.used then
    bucket.used, bucket.refilled = bucket.used - calls - carry, parts - carry * period
  else
    bucket.used, bucket.refilled = 0, 0
  end
end

local function store_bucket(key, bucket, limit)
  local used, at, ends = bucket.used, bucket.at, bucket.ends
  local expires = ends > 0 and ends or at + used * limit.period / bucket.rate
  store_until(key, pack(BUCKET_LAYOUT, used, bucket.refilled, at, bucket.rate, ends), expires)
end

local function bucket_algorithm(resets)
  return {
    load = function(key, limit)
      local stored, rate = load_numbers(key, BUCKET_LAYOUT, 5), max(limit.rate, 1)
      if stored then
        local at, stored_rate, ends = stored[3], stored[4], stored[5]
        local bucket = {
          used = stored[1],
          refilled = stored[2],
          at = max(at, now),
          rate = rate,
          ends = ends,
          stored_rate = stored_rate,
        }
        local calls, parts = multiply_divide(bucket.at - at, stored_rate, limit.period)
        give_back(bucket, calls, parts, limit.period)
        if resets and now < ends or not resets and bucket.used > 0 then
          return bucket
        end
      end
      return { used = 0, refilled = 0, at = now, rate = rate, ends = resets and now + limit.period or 0 }
    end,

    report = function(bucket)
      local out, length = reply, replied
      out[length + 1], out[length + 2] = bucket.used, bucket.refilled
      out[length + 3], out[length + 4] = bucket.at, bucket.ends
      replied = length + 4
    end,

    charge = function(key, bucket, limit, cost)
      bucket.used = bucket.used + cost
      store_bucket(key, bucket, limit)
    end,

    refund = function(key, bucket, limit)
      if not bucket.stored_rate or resets and limit.stamp + limit.period < bucket.ends then
        return
      end
      -- A refund leaves the stored rate as it is.
      bucket.rate = bucket.stored_rate
      local elapsed, rate = max(bucket.at - limit.stamp, 0), max(bucket.rate, limit.rate)
      local calls, parts = multiply_divide(elapsed, rate, limit.period)
      if calls < limit.cost then
        give_back(bucket, limit.cost - calls, -parts, limit.period)
      end
      store_bucket(key, bucket, limit)
    end,
  }
end

algorithms[2], algorithms[3] = bucket_algorithm(false), bucket_algorithm(true)
