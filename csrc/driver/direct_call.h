/* Running a kernel's GroupFunction. */
#ifndef DNNL_LZ_DRIVER_DIRECT_CALL_H
#define DNNL_LZ_DRIVER_DIRECT_CALL_H

#include "command.h"

/* Returns once all work-groups of `launch` have run, on up to so many `threads`. */
ze_result_t call_directly(GroupFunction run_group, const Launch *launch, const char *block,
                          unsigned threads);

#endif
