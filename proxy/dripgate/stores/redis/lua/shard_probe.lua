-- Writes every key, for `sharding.py` to look for. They outlive the longest wait for an answer.
for _, key in ipairs(KEYS) do
  redis.call('SET', key, '', 'PX', 10000)
end
