package federation

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/libp2p/go-libp2p/core/peer"
	"google.golang.org/protobuf/proto"
	"pgregory.net/rapid"

	"github.com/orthant/orthant/node/internal/gossip"
	"github.com/orthant/orthant/node/internal/jobs/spec"
	"github.com/orthant/orthant/node/internal/mesh"
	"github.com/orthant/orthant/node/internal/mesh/meshtest"
	"github.com/orthant/orthant/scheduler/job"
	"github.com/orthant/orthant/scheduler/tender"
)

var games = []tender.Game{tender.Noncooperative, tender.Semicooperative, tender.Cooperative}

// Work is counted in hours, so that no outcome depends on how long the test takes.
const hour = 3600.0

type member struct {
	*Service
	Agent
}

// newMember starts an agent with one slot. Before, if set, runs before it is summoned (step 1), quotes (2) and accepts (3).
func newMember(t testing.TB, name, federation string, speed float64, before func(m *member, step int) error) *member {
	on := meshtest.New(t)
	router := gossip.New(on.Host())
	t.Cleanup(router.Close)
	m := &member{Agent: Agent{meshtest.Info(on), name}}
	var mu sync.Mutex
	var step int
	m.Service = New(Config{Mesh: on, Gossip: router, Federation: federation, Offer: func(Terms) (job.Machine, error) {
		mu.Lock()
		defer mu.Unlock()
		var err error
		if step++; before != nil {
			err = before(m, step)
		}
		return job.Machine{Slots: 1, FreeSlots: 1, Speed: speed}, err
	}})
	return m
}

func (m *member) ambassador(t *testing.T, key job.Key, game tender.Game) *Ambassador {
	a, err := m.Ambassador(Terms{Federation: m.Federation, Job: key}, game)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(a.Close)
	return a
}

// lots takes pairs of work and deadline, in hours.
func lots(pairs ...float64) (all []Lot) {
	for pair := range slices.Chunk(pairs, 2) {
		all = append(all, Lot{len(all), pair[0] * hour, time.Now().Add(time.Duration(pair[1] * float64(time.Hour)))})
	}
	return all
}

// hold returns the winner of each lot, or "-", having checked every contract against its deadline.
func hold(t *testing.T, a *Ambassador, lots []Lot, members ...*member) (string, Outcome) {
	var agents []Agent
	for _, m := range members {
		agents = append(agents, m.Agent)
	}
	outcome, err := a.Tender(t.Context(), agents, lots)
	if err != nil || len(outcome.Contracts)+len(outcome.Rejections) != len(lots) {
		t.Errorf("%d lots became %+v, %v", len(lots), outcome, err)
	}
	winners := slices.Repeat([]string{"-"}, len(lots))
	for _, c := range outcome.Contracts {
		if winners[c.Subtask] = c.Agent.Name; c.End.IsZero() || c.End.After(c.Due) {
			t.Errorf("subtask %d is due at %v and planned to end at %v", c.Subtask, c.Due, c.End)
		}
	}
	return strings.Join(winners, " "), outcome
}

func TestEachGameIsPlayedLive(t *testing.T) {
	for game, want := range map[tender.Game]string{
		tender.Noncooperative:  "fast fast - -",
		tender.Semicooperative: "slow slow fast -",
		tender.Cooperative:     "fast slow fast fast",
	} {
		fast, slow := newMember(t, "fast", "a", 2, nil), newMember(t, "slow", "a", 1, nil)
		got, outcome := hold(t, slow.ambassador(t, "job", game), lots(4, 10, 4, 10, 6, 4.5, 2, 1.5), fast, slow)
		if alike := strings.Replace(got, "slow fast fast", "fast slow fast", 1); got != want && alike != want {
			t.Errorf("%v: got %s, want %s", game, got, want)
		}
		if game != tender.Noncooperative {
			continue
		}
		if bids := outcome.Contracts[0].Bids; len(bids) != 2 || bids[0].Value != 0.5/(2*hour) || bids[1].Value != 0.5/(4*hour) {
			t.Errorf("bids %+v, want half of 1/time from each", bids)
		}
		if why := outcome.Rejections[0].Why; !strings.Contains(why, "is busy") || !strings.Contains(why, "fast, would end it in 25200.0 s") {
			t.Errorf("rejected because %q", why)
		}
	}
}

func TestAnotherFederationReceivesNoAnnouncement(t *testing.T) {
	for _, game := range games {
		ambassador, agent, foreigner := newMember(t, "ambassador", "a", 1, nil), newMember(t, "agent", "a", 2, nil), newMember(t, "foreigner", "b", 9, nil)
		// The foreigner runs GossipSub with the ambassador, on another topic, which also shows when the line is clear.
		if err := foreigner.Mesh.Connect(t.Context(), ambassador.AddrInfo); err != nil {
			t.Fatal(err)
		}
		heard := make(chan int, 1)
		topics := make([]*gossip.Membership, 2)
		var meeting sync.WaitGroup
		for i, pair := range [][2]*member{{ambassador, foreigner}, {foreigner, ambassador}} {
			topic, err := pair[0].Gossip.Join(gossip.Topic{Name: "shared", Valid: func([]byte) bool { return true }, Deliver: func(peer.ID, []byte) {
				if i == 1 {
					heard <- int(foreigner.Mesh.Stats().BytesReceived)
				}
			}})
			if topics[i] = topic; err != nil {
				t.Fatal(err)
			}
			meeting.Go(func() { _ = topic.Meet(t.Context(), pair[1].ID) })
		}
		meeting.Wait()
		foreigner.ambassador(t, "its own", game)

		many := lots(slices.Repeat([]float64{1, 1e4}, MaxLots)...)
		if got, _ := hold(t, ambassador.ambassador(t, "job", game), many, agent); strings.Contains(got, "-") {
			t.Fatalf("%v: some lots were rejected", game)
		}
		if err := topics[0].Publish(t.Context(), []byte("over")); err != nil {
			t.Fatal(err)
		}
		if received, announcement := <-heard, 16*MaxLots; received >= announcement/2 || agent.Mesh.Stats().BytesReceived < uint64(announcement) {
			t.Errorf("%v: the foreigner received %d bytes, and an announcement has over %d", game, received, announcement)
		}
		if _, o := hold(t, ambassador.ambassador(t, "job", game), lots(1, 9), foreigner); !strings.Contains(o.Rejections[0].Why, "another federation") {
			t.Errorf("%v: summoning the foreigner gave %+v", game, o)
		}
	}
}

func TestATenderSurvivesSilenceAndAWinnerThatDies(t *testing.T) {
	for _, game := range games {
		t.Run(game.String(), func(t *testing.T) {
			t.Parallel()
			silent := newMember(t, "silent", "a", 100, func(_ *member, step int) error {
				if step == 2 {
					<-t.Context().Done()
				}
				return nil
			})
			doomed := newMember(t, "doomed", "a", 50, func(m *member, step int) error {
				if step == 3 {
					return errors.Join(errors.New("dead"), m.Mesh.Host().Network().Close())
				}
				return nil
			})
			steady := newMember(t, "steady", "a", 1, nil)
			got, outcome := hold(t, steady.ambassador(t, "job", game), lots(1, 3, 1, 3, 9, 3), silent, doomed, steady)
			if got != "steady steady -" || !strings.Contains(outcome.Rejections[0].Why, "did not answer") {
				t.Errorf("got %s, %+v", got, outcome.Rejections)
			}
		})
	}
}

func TestTwoAmbassadorsCannotBookTheSameHours(t *testing.T) {
	agent := newMember(t, "agent", "a", 1, nil)
	results := make([]string, 4)
	var tendering sync.WaitGroup
	for i := range results {
		a := newMember(t, "ambassador", "a", 1, nil).ambassador(t, job.Key(fmt.Sprint(i)), tender.Noncooperative)
		tendering.Go(func() { results[i], _ = hold(t, a, lots(1, 3.5, 1, 3.5), agent) })
	}
	tendering.Wait()
	if won := strings.Count(fmt.Sprint(results), "agent"); won != 3 {
		t.Errorf("%d hours were booked in 3.5: %q", won, results)
	}
}

func TestAnAgentsQueueFollowsWhatRuns(t *testing.T) {
	agent := newMember(t, "agent", "", 1, nil)
	first, second := agent.ambassador(t, "first", tender.Cooperative), agent.ambassador(t, "second", tender.Cooperative)
	for _, step := range []struct {
		name   string
		before func()
		by     *Ambassador
		want   string
	}{
		{"an idle agent", func() {}, first, "agent"},
		{"the same subtask, planned again", func() {}, first, "agent"},
		{"behind a contract", func() {}, second, "-"},
		{"behind a running one", func() { agent.Started("first", 0) }, second, "-"},
		{"after it ended early", func() { agent.Ended("first", 0) }, second, "agent"},
	} {
		step.before()
		if got, _ := hold(t, step.by, lots(2, 3), agent); got != step.want {
			t.Errorf("%s: got %s, want %s", step.name, got, step.want)
		}
	}
}

func TestAnOutlookIsListScheduling(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		slots := rapid.IntRange(1, 7).Draw(t, "slots")
		held := rapid.IntRange(0, slots-1).Draw(t, "held by other jobs")
		like, want := contract{share: 1 / float64(slots)}, make([]float64, slots-held)
		var q queue
		for _, seconds := range rapid.SliceOf(rapid.IntRange(0, 9)).Draw(t, "queue") {
			q = append(q, &contract{share: like.share, seconds: float64(seconds)})
			want[0] += float64(seconds)
			slices.Sort(want)
		}
		if got := q.outlook(time.Now(), float64(slots-held)/float64(slots)).ready(like, slots); !slices.Equal(got, want) {
			t.Fatalf("slots come free at %v, want %v", got, want)
		}
	})
}

func TestTheLimitsOfAnAgent(t *testing.T) {
	agent := newMember(t, "agent", "", 1, nil)
	var last *seat
	for hall := range uint64(MaxSeats) {
		var err error
		if last, err = agent.takeSeat(seatKey{peer.ID(fmt.Sprint(hall % 8)), hall}, new(Summons)); err != nil {
			t.Fatalf("seat %d: %v", hall, err)
		}
	}
	if _, err := agent.takeSeat(seatKey{hall: MaxSeats}, new(Summons)); err == nil || !strings.Contains(err.Error(), "limit of 1024 tenders") {
		t.Errorf("past the limit on seats: %v", err)
	}
	of := func(count int) *Announcement {
		return &Announcement{Round: 1, Subtasks: make([]uint32, count), Work: make([]float64, count), Deadlines: make([]float64, count)}
	}
	if !of(MaxLots).valid() || of(MaxLots+1).valid() {
		t.Error("the limit on lots is not where it should be")
	}
	machine := job.Machine{Slots: 1, FreeSlots: 1, Speed: 1}
	ends := agent.accept(last, machine, of(maxContracts+1)).GetAcceptance().GetEnds()
	if slices.Index(ends, math.Inf(1)) != maxContracts {
		t.Errorf("the first contract declined is number %d, want %d", slices.Index(ends, math.Inf(1)), maxContracts)
	}
	bids := func() bool { return len(agent.quote(new(seat), machine, of(1)).GetQuote().GetReady()) > 0 }
	if bids() {
		t.Error("it bids with a full queue")
	}
	if agent.Ended(last.Job, 0); !bids() {
		t.Error("it does not bid with room for one more")
	}
}

func TestOnePeerHasOnlyAShareOfAnAgentsSeats(t *testing.T) {
	agent := newMember(t, "agent", "", 1, nil)
	takeSeat := func(ambassador peer.ID, hall uint64) error {
		_, err := agent.takeSeat(seatKey{ambassador, hall}, new(Summons))
		return err
	}
	for hall := range uint64(spec.MaxTasks) {
		if err := errors.Join(takeSeat("eager", hall), takeSeat(agent.ID, hall)); err != nil {
			t.Fatalf("task %d of one job: %v", hall+1, err)
		}
	}
	if err := takeSeat("eager", maxSeatsPerPeer); err == nil || !strings.Contains(err.Error(), "limit of 256 tenders from one peer") {
		t.Errorf("past its share: %v", err)
	}
	if again, other, own := takeSeat("eager", 0), takeSeat("other", 0), takeSeat(agent.ID, maxSeatsPerPeer); errors.Join(again, other, own) != nil {
		t.Errorf("a seat taken again: %v; another peer: %v; the agent's own peer: %v", again, other, own)
	}
	first := seatKey{"eager", 0}
	agent.leaveSeat(first, agent.seats[first])
	if err := takeSeat("eager", maxSeatsPerPeer); err != nil {
		t.Errorf("after one tender has ended: %v", err)
	}
}

func TestAnAmbassadorIsSeatedOnlyForASubmitterThatItMayActFor(t *testing.T) {
	agent := newMember(t, "agent", "", 1, nil)
	agent.Entrusts = func(ambassador, submitter peer.ID) bool { return ambassador == submitter }
	for submitter, seated := range map[string]bool{"first": false, "second": true} {
		if _, err := agent.takeSeat(seatKey{ambassador: "second"}, &Summons{Submitter: []byte(submitter)}); (err == nil) != seated {
			t.Errorf("for %s: %v", submitter, err)
		}
	}
}

func mustMarshal(f *testing.F, message proto.Message) []byte {
	data, err := proto.Marshal(message)
	if err != nil {
		f.Fatal(err)
	}
	return data
}

// FuzzAgent gives an agent any summons and any lots. It must never plan a contract past its deadline.
func FuzzAgent(f *testing.F) {
	f.Add(mustMarshal(f, &Summons{Requirement: "cpu=1", InputBytes: 1e9}),
		mustMarshal(f, &Announcement{Round: 1, Subtasks: []uint32{1, 2}, Work: []float64{1, 1e18}, Deadlines: []float64{50, math.Inf(1)}}))
	machine := job.Machine{Slots: 3, FreeSlots: 2, Speed: 0.5, Rate: 1e8}
	f.Fuzz(func(t *testing.T, first, second []byte) {
		s := &Service{seats: map[seatKey]*seat{}, Config: Config{Offer: func(Terms) (job.Machine, error) { return machine, nil }}}
		summons := new(Summons)
		lots, ok := parseAnnouncement(second)
		if !ok || proto.Unmarshal(first, summons) != nil {
			return
		}
		seat, err := s.takeSeat(seatKey{}, summons)
		if err != nil {
			return
		}
		s.quote(seat, machine, lots)
		for i, end := range s.accept(seat, machine, lots).GetAcceptance().GetEnds() {
			if !math.IsInf(end, 1) && !(end <= lots.Deadlines[i]) {
				t.Fatalf("lot %d ends at %v and is due at %v", i, end, lots.Deadlines[i])
			}
		}
	})
}

// sink is the stream to an agent that says what the fuzzer says, whatever it is sent.
type sink struct{ mesh.Stream }

func (sink) Write(b []byte) (int, error)      { return len(b), nil }
func (sink) SetWriteDeadline(time.Time) error { return nil }

// FuzzAmbassador gives an ambassador any two answers. It must account for each lot, and record no late contract.
func FuzzAmbassador(f *testing.F) {
	f.Add(uint8(2), mustMarshal(f, &Answer{Kind: &Answer_Quote{&Quote{Times: []float64{0, 2}, Ready: []float64{0, 5}}}}),
		mustMarshal(f, &Answer{Kind: &Answer_Acceptance{&Acceptance{Ends: []float64{1, 1e17}}}}))
	f.Fuzz(func(t *testing.T, game uint8, first, second []byte) {
		d := &seatedAgent{stream: sink{}, answers: make(chan *Answer, 2)}
		for _, data := range [][]byte{first, second} {
			if answer := new(Answer); proto.Unmarshal(data, answer) == nil {
				d.answers <- answer
			}
		}
		close(d.answers)
		r := &round{Ambassador: &Ambassador{game: games[int(game)%len(games)]}, lots: lots(1, 2, 1, 1), members: 2}
		r.gatherQuotes(t.Context(), []*seatedAgent{d})
		r.decide()
		r.award(t.Context())
		late := slices.ContainsFunc(r.contracts, func(c Contract) bool { return c.End.IsZero() || c.End.After(c.Due) })
		if late || len(r.contracts)+len(r.rejections)+len(r.declined) != len(r.lots) {
			t.Fatalf("%+v, %+v, %+v", r.contracts, r.rejections, r.declined)
		}
	})
}
