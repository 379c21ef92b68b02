// Package compare has only benchmarks. One asks Orthant, Serf and a trivial central
// index for the same live machines. The other runs the same pipeline on Orthant and on TaskVine.
// It is a module of its own, so that the product does not depend on Serf.
package compare
