package mesh

import (
	"slices"
	"syscall"
	"testing"
	"time"

	psnet "github.com/shirou/gopsutil/v4/net"
)

// These benchmarks count both ends. They read the loopback interface's
// counters, so run them where nothing else uses that:
//
//	unshare -n sh -c 'ip link set lo up; go test ./node/internal/mesh -run "^$" -bench CostOfHandshake -benchtime 20x'

const (
	costPeers = 32
	// settle outlasts a delayed acknowledgement, which belongs to the call before it.
	settle = 250 * time.Millisecond
)

type cost struct{ bytes, packets, micros float64 }

func costSoFar(b *testing.B) cost {
	var usage syscall.Rusage
	must(b, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	counters, err := psnet.IOCounters(true)
	must(b, err)
	lo := counters[slices.IndexFunc(counters, func(c psnet.IOCountersStat) bool { return c.Name == "lo" })]
	return cost{float64(lo.BytesSent), float64(lo.PacketsSent), float64(usage.Utime.Nano()+usage.Stime.Nano()) / 1e3}
}

func (c *cost) add(b *testing.B, work func()) {
	before := costSoFar(b)
	work()
	time.Sleep(settle)
	after := costSoFar(b)
	c.bytes += after.bytes - before.bytes
	c.packets += after.packets - before.packets
	c.micros += after.micros - before.micros
}

func (c *cost) report(b *testing.B, unit string, count int) {
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(c.bytes/float64(count), "B/"+unit)
	b.ReportMetric(c.packets/float64(count), "packets/"+unit)
	b.ReportMetric(c.micros/float64(count), "CPU-µs/"+unit)
}

func newServers(b *testing.B, config Config) (servers []*Mesh) {
	for range costPeers {
		server := newMesh(b, config, loopbackTCP)
		server.HandleCalls(echoCall)
		servers = append(servers, server)
	}
	return servers
}

func callEach(b *testing.B, from *Mesh, servers []*Mesh) {
	for _, server := range servers {
		_, err := from.Call(b.Context(), addrOf(server), nil)
		must(b, err)
	}
}

// BenchmarkCostOfHandshake opens a connection and makes one empty call on it.
func BenchmarkCostOfHandshake(b *testing.B) {
	for name, config := range map[string]Config{"open": {}, "closed": {SwarmKey: make([]byte, 32)}} {
		b.Run(name, func(b *testing.B) {
			servers := newServers(b, config)
			var total cost
			for b.Loop() {
				caller := newMesh(b, config, loopbackTCP)
				total.add(b, func() { callEach(b, caller, servers) })
			}
			total.report(b, "handshake", b.N*costPeers)
		})
	}
}

// BenchmarkCostOfCall makes an empty call on a connection that has been quiet, as upkeep does.
func BenchmarkCostOfCall(b *testing.B) {
	caller, servers := newMesh(b, Config{}), newServers(b, Config{})
	callEach(b, caller, servers)
	time.Sleep(settle)
	var total cost
	for b.Loop() {
		total.add(b, func() { callEach(b, caller, servers) })
	}
	total.report(b, "call", b.N*costPeers)
}

// BenchmarkCostOfIdleConnection takes most of the time for which a connection is kept, so give it -benchtime 1x.
func BenchmarkCostOfIdleConnection(b *testing.B) {
	const watched = idleTimeout - 20*time.Second
	caller, servers := newMesh(b, Config{}), newServers(b, Config{})
	var total cost
	for b.Loop() {
		callEach(b, caller, servers)
		time.Sleep(settle)
		total.add(b, func() { time.Sleep(watched) })
	}
	total.report(b, "s", b.N*costPeers*int(watched.Seconds()))
}
