// Our own threads. A job is offered to them, and its caller waits only for those that accept.
#pragma once

#include "threads/job.h"

namespace facedet {

CallersWork run_on_pool(Job& job);

}  // namespace facedet
