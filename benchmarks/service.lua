-- The requests of benchmarks/service.py. With "tune": false a miss is a 404, which fails the run.

local STRIDE = 7919 -- a prime: every row comes up once, and neighbours are far apart
local mode, batch, asked, rows, first_m, sizes, target, fixed

local function problem()
  local row = asked * STRIDE % rows
  asked = asked + 1
  return string.format('{"m":%d,"n":%d,"k":4096,"dtype":"bf16"}', first_m + math.floor(row / sizes), 1 + row % sizes)
end

local function lookup()
  local problems = {}
  for index = 1, batch do
    problems[index] = problem()
  end
  local asking = batch == 1 and '"problem":' .. problems[1] or '"problems":[' .. table.concat(problems, ",") .. "]"
  local body = string.format('{%s,"target":"%s","tune":false}', asking, target)
  return wrk.format("POST", nil, { ["Content-Type"] = "application/json" }, body)
end

function init(args)
  mode, target = args[1], args[7]
  batch, asked, rows = tonumber(args[2]), tonumber(args[3]), tonumber(args[4])
  first_m, sizes = tonumber(args[5]), tonumber(args[6])
  if mode ~= "first" then
    fixed = mode == "page" and wrk.format("GET") or lookup()
  end
end

function request()
  return fixed or lookup()
end
