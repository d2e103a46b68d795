/*
 * The guest sees one processor model, whichever host a vCPU is on.
 *
 * SPDX-License-Identifier: GPL-2.0-or-later
 */
#ifndef DVM_CPU_MODEL_H
#define DVM_CPU_MODEL_H

/* Node 0: describes its vCPUs, for dvm_cpu_model_create(). */
GByteArray *dvm_cpu_model_describe(void);

/*
 * Worker: creates all vCPUs like that, and returns the rate of their TSC in
 * @khz. Fails, naming the difference, if this host cannot run them.
 */
bool dvm_cpu_model_create(const void *description, size_t size, uint32_t *khz,
                          Error **errp);
/* Worker: creates vCPUs that will all stay parked, so any model will do. */
bool dvm_cpu_model_create_any(Error **errp);

/* Settles the features of a vCPU that is being realized. */
bool dvm_cpu_model_apply(CPUState *cpu, Error **errp);

#endif
