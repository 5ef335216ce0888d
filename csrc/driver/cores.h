/* How many of the CPU's cores the driver may keep busy. */
#ifndef DNNL_LZ_DRIVER_CORES_H
#define DNNL_LZ_DRIVER_CORES_H

#define THREADS_VARIABLE "DNNL_LZ_NUM_THREADS"

/* Those of the process's affinity, up to THREADS_VARIABLE or else to its control groups' quota.
 * It is 0 if that variable holds no count. */
unsigned usable_cores(void);

/* The least quota, in cores and rounded up, of the groups that the file `membership` names below
 * the directory `root`, and of their parents. It is UINT_MAX if there is none. */
unsigned cgroup_quota(const char *membership, const char *root);

#endif
