-- Forwards each study to the node once it is stable, and retries until the node has stored it.
-- The node's results make the study unstable again; the node recognizes the second copy, so there
-- is no loop.

local RETRY_SECONDS = 10
local last_attempt_time = {}
local is_stopping = false

local function forward_study(study_id)
  last_attempt_time[study_id] = os.time()
  local request = { Resources = { study_id }, Synchronous = false }
  RestApiPost('/modalities/breastcad/store', DumpJson(request, true))  -- fails for a deleted study
end

-- Returns the study that `job` forwards to the node, or nil for any other job.
local function get_forwarded_study(job)
  if job.Type == 'DicomModalityStore' and job.Content.RemoteAet == 'BREASTCAD' then
    return job.Content.ParentResources[1]
  end
end

function OnStableStudy(study_id)
  forward_study(study_id)
end

-- Orthanc never retries a failed job. Sleeping delays the other callbacks, but not C-STORE or HTTP.
function OnJobFailure(job_id)
  local study_id = get_forwarded_study(ParseJson(RestApiGet('/jobs/' .. job_id)))
  if study_id and not is_stopping then
    local delay_seconds = (last_attempt_time[study_id] or 0) + RETRY_SECONDS - os.time()
    if delay_seconds > 0 then
      os.execute(string.format('sleep %d', math.min(delay_seconds, RETRY_SECONDS)))
    end
    forward_study(study_id)
  end
end

-- Orthanc exits only when no callback is pending, so retrying must stop first.
function Finalize()
  is_stopping = true
end

-- After a restart, resume each study whose latest job in Orthanc's saved history failed.
function Initialize()
  local latest_jobs = {}
  for _, job in ipairs(ParseJson(RestApiGet('/jobs?expand'))) do
    local study_id = get_forwarded_study(job)
    local latest = study_id and latest_jobs[study_id]
    if study_id and (not latest or latest.CreationTime < job.CreationTime) then
      latest_jobs[study_id] = job
    end
  end
  for study_id, job in pairs(latest_jobs) do
    if job.State == 'Failure' then
      forward_study(study_id)
    end
  end
end
