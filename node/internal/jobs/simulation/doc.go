// Package simulation is the fault simulation of a job, and has only tests.
//
// They run the deciding code of all three tiers, and the ledger, on virtual time. Only the disk,
// the network and the commands are made up. A seed replays a run exactly, faults included.
package simulation
