package dashboard

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"net/http/httptest"
	"net/url"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"github.com/orthant/orthant/node/internal/rpc"
	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

func testSource() Source {
	return Source{
		Health: func(context.Context) error { return errors.New("not joined") },
		Read: func(context.Context) (Reading, error) {
			return Reading{Name: "a\"\xff\n", Fleet: 3, Capacity: space.Amounts{"cpu": 1.5}, Jobs: map[string]int{"done": 2}}, nil
		},
		Views: map[string]View{
			"echo": JSON(func(_ context.Context, query url.Values) (string, error) { return query.Get("text"), nil }),
			"bad":  JSON(func(context.Context, url.Values) (int, error) { return 0, rpc.Invalidf("<b>: bad input") }),
			"down": JSON(func(context.Context, url.Values) (int, error) { return 0, errors.New("no fleet") }),
		},
	}
}

func TestRequests(t *testing.T) {
	server, err := Listen(t.Context(), "0", testSource())
	if err != nil {
		t.Fatal(err)
	}
	defer server.Close()
	if !strings.HasPrefix(server.URL(), "http://127.0.0.1:") {
		t.Fatalf("a port alone is served at %s", server.URL())
	}
	for _, c := range []struct {
		method, path, host, site string
		status                   int
		kind, body               string
	}{
		{path: "", status: 200, kind: "text/html", body: "<title>Orthant"},
		{path: "main.js", status: 200, kind: "text/javascript"},
		{path: "api/echo?text=hi", site: "same-origin", status: 200, kind: "application/json", body: `"hi"`},
		{path: "api/echo", site: "cross-site", status: 403},
		{path: "api/bad", status: 400, kind: "text/plain", body: "<b>: bad input"},
		{path: "api/down", status: 503, body: "no fleet"},
		{path: "api/absent", status: 404},
		{path: "healthz", status: 503, body: "not joined"},
		{path: "metrics", status: 200, body: "\northant_capacity{attribute=\"cpu\"} 1.5\n"},
		{method: "POST", path: "api/echo", status: 405},
		{method: "PUT", path: "main.js", status: 405},
		{host: "LocalHost:1", status: 200},
		{host: "[::1]", status: 200},
		{host: "other.example", status: 403, body: "--http"},
		{host: "127.0.0.1.other.example:80", path: "api/echo", status: 403},
		{host: "localhost.other.example", path: "metrics", status: 403},
	} {
		request, _ := http.NewRequestWithContext(t.Context(), cmp.Or(c.method, "GET"), server.URL()+c.path, nil)
		request.Host = c.host
		request.Header.Set("Sec-Fetch-Site", c.site)
		response, err := http.DefaultClient.Do(request)
		if err != nil {
			t.Fatal(err)
		}
		body, _ := io.ReadAll(response.Body)
		response.Body.Close()
		kind := response.Header.Get("Content-Type")
		if response.StatusCode != c.status || !strings.HasPrefix(kind, c.kind) || !strings.Contains(string(body), c.body) {
			t.Errorf("%+v: got %s, %s, %.200q", c, response.Status, kind, body)
		}
		if !strings.Contains(response.Header.Get("Content-Security-Policy"), "default-src 'none'") {
			t.Errorf("%+v: no content security policy", c)
		}
	}
}

func TestBadAddresses(t *testing.T) {
	for _, addr := range []string{"localhost", "localhost:", "http://localhost:80", ":99999", "::1"} {
		if server, err := Listen(t.Context(), addr, Source{}); err == nil {
			server.Close()
			t.Errorf("%s was taken", addr)
		}
	}
}

func get(handler http.Handler, path string) *httptest.ResponseRecorder {
	recorder := httptest.NewRecorder()
	handler.ServeHTTP(recorder, httptest.NewRequest("GET", path, nil))
	return recorder
}

func TestEveryMetricHasThePrefixOrAStandardName(t *testing.T) {
	body := get(routes(testSource()), "/metrics").Body.String()
	for line := range strings.Lines(body) {
		standard := strings.HasPrefix(line, "go_") || strings.HasPrefix(line, "process_")
		if !standard && !strings.HasPrefix(line, "# ") && !strings.HasPrefix(line, "orthant_") {
			t.Errorf("foreign line %q", line)
		}
	}
	for _, want := range []string{"orthant_fleet_peers 3\n", `orthant_jobs{state="done"} 2`, "orthant_go_goroutines ", "\ngo_goroutines "} {
		if !strings.Contains(body, want) {
			t.Errorf("%q is missing", want)
		}
	}
}

func TestViewsAtOnceAreLimited(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		proceed := make(chan struct{})
		handler := routes(Source{Views: map[string]View{"slow": func(context.Context, url.Values) ([]byte, error) {
			<-proceed
			return nil, nil
		}}})
		var requests sync.WaitGroup
		for range maxViews {
			requests.Go(func() {
				if got := get(handler, "/api/slow"); got.Code != http.StatusOK {
					t.Errorf("within the limit: %d", got.Code)
				}
			})
		}
		synctest.Wait()
		if got := get(handler, "/api/slow"); got.Code != http.StatusTooManyRequests || !strings.Contains(got.Body.String(), "limit of 16") {
			t.Errorf("past the limit: %d %s", got.Code, got.Body)
		}
		close(proceed)
		requests.Wait()
	})
}

func TestThePageNamesNoOtherHost(t *testing.T) {
	names, _ := fs.Glob(embedded, "web/*")
	for _, name := range names {
		content, _ := embedded.ReadFile(name)
		if text := strings.ReplaceAll(string(content), "http://www.w3.org/2000/svg", ""); strings.Contains(text, "://") {
			t.Errorf("%s holds a URL", name)
		}
	}
	if len(names) == 0 {
		t.Error("nothing is embedded")
	}
}

func TestPointsStandInTheirTrueOrthants(t *testing.T) {
	axes := space.DefaultAxes()
	m := space.Machine{Capacity: space.Amounts{"cpu": 8, "mem": 32 << 30, "mhz": 2400}, Free: space.Amounts{"cpu": 6, "mem": 32 << 30}}
	place := func(id string) Point {
		return newPoint(overlay.Match{Contact: overlay.Contact{ID: overlay.ID(id)}, Machine: m}, axes)
	}
	centre, drawn := space.PointOf("centre", axes, m.Capacity), place("centre")
	for i := range 100 {
		id := fmt.Sprint(i)
		twin, orthant := space.PointOf(id, axes, m.Capacity), 0
		for axis, key := range axes {
			if place(id).Attributes[key].Position >= drawn.Attributes[key].Position {
				orthant |= 1 << axis
			}
		}
		if want := centre.Orthant(&twin); orthant != want {
			t.Errorf("twin %d is drawn in orthant %d, and lies in %d", i, orthant, want)
		}
	}
	if a := drawn.Attributes; a["cpu"].Free != "6" || a["mem"].Free != "" || a["mem"].Text != "32GiB" || a["mhz"].Value != 2400 {
		t.Errorf("got %+v", a)
	}
}

func TestTimeline(t *testing.T) {
	got := Timeline{Job: "j", State: "failed", Seconds: 1}.withRuns([]Run{
		{Subtask: "2", Task: "0", Manager: "m", Node: "b", State: "failed", Start: 2, End: 3},
		{Subtask: "1", Task: "0", Manager: "m", Node: "a", NodeName: "A", State: "done", Start: 1, End: 4},
		{Subtask: "3", Task: "1", Manager: "m", Node: "a", State: "done", Start: 4, End: 5},
	})
	want := Timeline{
		Job: "j", State: "failed", Seconds: 5, Gaps: []Gap{},
		Managers: Tier{Peers: 1, Lanes: []*Lane{{ID: "m", Spans: []Span{{"0", 2, "", 1, 4, "", ""}, {"1", 1, "", 4, 5, "", ""}}}}},
		Nodes: Tier{Peers: 2, Lanes: []*Lane{
			{ID: "a", Name: "A", From: "m", Spans: []Span{{"1", 1, "done", 1, 4, "", ""}, {"3", 1, "done", 4, 5, "", ""}}},
			{ID: "b", From: "m", Spans: []Span{{"2", 1, "failed", 2, 3, "", ""}}},
		}},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestLargeTimelinesStaySmall(t *testing.T) {
	for _, c := range []struct{ runs, nodes, lanes, spans int }{
		{maxSpans, 1, 1, maxSpans}, {maxSpans + 1, 1, 1, 1}, {maxLanes, maxLanes, maxLanes, 1}, {maxLanes + 1, maxLanes + 1, maxLanes, 1},
	} {
		runs := make([]Run, c.runs)
		for i := range runs {
			runs[i] = Run{Node: fmt.Sprint(i % c.nodes), Start: float64(i), End: float64(i) + 0.9}
		}
		got := Timeline{}.withRuns(runs).Nodes
		if got.Peers != c.nodes || len(got.Lanes) != c.lanes || len(got.Lanes[0].Spans) != c.spans {
			t.Errorf("%+v: got %d peers, %d lanes, %d spans", c, got.Peers, len(got.Lanes), len(got.Lanes[0].Spans))
		}
	}
}

func TestOnlyLongIdleGapsAreFolded(t *testing.T) {
	for name, c := range map[string]struct {
		seconds float64
		runs    [][2]float64
		want    []Gap
	}{
		"a retry after seven minutes": {424, [][2]float64{{0.1, 3}, {1, 2}, {423, 424}}, []Gap{{3, 423}}},
		"a wait before and after":     {200, [][2]float64{{60, 61}}, []Gap{{0, 60}, {61, 200}}},
		"a pause in a long job":       {7200, [][2]float64{{0, 3000}, {3060, 7200}}, []Gap{}},
		"a pause under a long run":    {100, [][2]float64{{0, 100}, {1, 2}, {90, 91}}, []Gap{}},
		"nothing has run":             {100, nil, []Gap{}},
	} {
		var runs []Run
		for _, times := range c.runs {
			runs = append(runs, Run{Start: times[0], End: times[1]})
		}
		if got := (Timeline{Seconds: c.seconds}).withRuns(runs).Gaps; !slices.Equal(got, c.want) {
			t.Errorf("%s: got %v, want %v", name, got, c.want)
		}
	}
}
