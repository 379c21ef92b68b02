package dashboard

import (
	"context"
	"net/http"
	"strings"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/collectors"
	"github.com/prometheus/client_golang/prometheus/promhttp"

	"github.com/orthant/orthant/node/internal/jobs/wire"
	"github.com/orthant/orthant/space"
)

// A Reading is a peer's figures at one moment.
type Reading struct {
	ID, Name                        string
	Joined                          bool
	Fleet, Links, Rows, Connections int
	Capacity, Free, Granted         space.Amounts
	Handshakes, Refusals            uint64
	CallsMade, CallsServed          uint64
	BytesSent, BytesReceived        uint64
	Jobs, Subtasks                  map[string]int // by state
}

// metrics gives each scrape a registry of its own around one fresh reading, so
// that many peers can share a process, and an unscraped one does no work.
func metrics(read func(context.Context) (Reading, error)) http.HandlerFunc {
	return func(w http.ResponseWriter, r *http.Request) {
		reading, err := read(r.Context())
		if err != nil {
			http.Error(w, err.Error(), http.StatusServiceUnavailable)
			return
		}
		registry := prometheus.NewRegistry()
		prefixed := prometheus.WrapRegistererWithPrefix("orthant_", registry)
		prefixed.MustRegister(prometheus.CollectorFunc(reading.collect))
		// Stock dashboards and alerts want these with no prefix. The first release gave them only with it.
		for _, to := range []prometheus.Registerer{registry, prefixed} {
			to.MustRegister(collectors.NewProcessCollector(collectors.ProcessCollectorOpts{}), collectors.NewGoCollector())
		}
		promhttp.HandlerFor(registry, promhttp.HandlerOpts{}).ServeHTTP(w, r)
	}
}

func (r Reading) collect(out chan<- prometheus.Metric) {
	e := emitter(out)
	var joined float64
	if r.Joined {
		joined = 1
	}
	e.gauge("peer_info", "Always 1; the labels name the peer.", 1, "id", r.ID, "name", r.Name)
	e.gauge("joined", "1 once the peer has joined or founded a fleet.", joined)
	e.gauge("fleet_peers", "Members that the peer knows of, itself included.", float64(r.Fleet))
	e.gauge("orthant_links", "Orthants in which the peer has a link.", float64(r.Links))
	e.gauge("cell_rows", "Cell rows in the peer's table.", float64(r.Rows))
	e.gauge("connections", "Open connections to other peers.", float64(r.Connections))
	gauges(e, "capacity", "What the machine has, in cores, bytes, devices or bits a second.", "attribute", r.Capacity)
	gauges(e, "free", "What the machine could grant now.", "attribute", r.Free)
	gauges(e, "granted", "What the commands that run here hold.", "attribute", r.Granted)
	gauges(e, "jobs", "Jobs in this peer's record.", "state", r.Jobs)
	gauges(e, "subtasks", "Subtasks of the jobs in this peer's record.", "state", r.Subtasks)
	e.counter("handshakes_total", "Connections made or accepted.", r.Handshakes)
	e.counter("refusals_total", "Connections, streams and calls turned away at a limit.", r.Refusals)
	e.counter("calls_made_total", "Overlay calls made, lookups included.", r.CallsMade)
	e.counter("calls_served_total", "Overlay calls answered.", r.CallsServed)
	e.counter("sent_bytes_total", "Bytes sent to peers, without encryption and packet headers.", r.BytesSent)
	e.counter("received_bytes_total", "Bytes received from peers, without encryption and packet headers.", r.BytesReceived)
}

type emitter chan<- prometheus.Metric

// gauge takes labels as a name, then its value.
func (e emitter) gauge(name, help string, value float64, labels ...string) {
	named := prometheus.Labels{}
	for i := 0; i < len(labels); i += 2 {
		named[labels[i]] = space.Printable(labels[i+1])
	}
	e <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, named), prometheus.GaugeValue, value)
}

func (e emitter) counter(name, help string, value uint64) {
	e <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, nil, nil), prometheus.CounterValue, float64(value))
}

func gauges[V int | float64](e emitter, name, help, label string, values map[string]V) {
	for key, value := range values {
		e.gauge(name, help, float64(value), label, key)
	}
}

// Count sets Jobs and Subtasks. Every state gets a figure, so that no series comes and goes.
func (r *Reading) Count(jobs []*wire.Summary) {
	r.Jobs, r.Subtasks = map[string]int{}, map[string]int{}
	for _, state := range urgency {
		r.Jobs[stateWord(state)], r.Subtasks[stateWord(state)] = 0, 0
	}
	for _, job := range jobs {
		r.Jobs[stateWord(job.GetState())]++
		for state, subtasks := range map[wire.State]uint32{
			wire.State_QUEUED: job.GetQueued(), wire.State_RUNNING: job.GetRunning(), wire.State_DONE: job.GetDone(),
			wire.State_FAILED: job.GetFailed(), wire.State_CANCELLED: job.GetCancelled(),
		} {
			r.Subtasks[stateWord(state)] += int(subtasks)
		}
	}
}

func stateWord(state wire.State) string { return strings.ToLower(state.String()) }
