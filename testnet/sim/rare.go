package sim

import (
	"fmt"
	"maps"

	"github.com/orthant/orthant/overlay"
	"github.com/orthant/orthant/space"
)

const (
	tagKey = "tag"
	// Up to rareTags values are each carried by rareCarriers peers.
	rareTags     = 20
	rareCarriers = 10
)

// Rare describes lookups for all the peers that carry a rare label.
type Rare struct {
	// Labels were looked up, and each is on Carriers peers. The other peers have one of Others values.
	Labels   int `json:"labels"`
	Carriers int `json:"carriers"`
	Others   int `json:"other_values"`
	// Recall is the share of the carriers that were found.
	Recall float64 `json:"recall"`
	Rounds Spread  `json:"rounds"`
	Asked  Spread  `json:"asked"`
}

func (c *Config) rareLabels() int { return min(max(c.Peers/(2*rareCarriers), 1), rareTags) }

func rareTag(i int) string { return fmt.Sprint("rare-", i) }

// tagged labels the next host. Its place does not depend on its turn, so a tag says nothing about position.
func (w *world) tagged(labels space.Labels) space.Labels {
	tagged := space.Labels{}
	maps.Copy(tagged, labels)
	if i := len(w.hosts) / rareCarriers; i < w.cfg.rareLabels() {
		tagged[tagKey] = rareTag(i)
	} else {
		tagged[tagKey] = fmt.Sprint("other-", w.rng.IntN(w.cfg.LabelValues))
	}
	return tagged
}

func (w *world) seekRare(r *Report) {
	var rounds, asked []float64
	all, live := &recall{batch: w.newBatch()}, w.live()
	for i := range w.cfg.rareLabels() {
		need, err := space.ParseRequirement(tagKey+"="+rareTag(i), nil)
		if err != nil {
			w.err = err
			return
		}
		all.try(need, live, func(result overlay.Result, _ bool) {
			rounds, asked = append(rounds, float64(result.Rounds)), append(asked, float64(result.Asked))
		})
	}
	r.Rare = &Rare{Labels: w.cfg.rareLabels(), Carriers: min(rareCarriers, len(live)), Others: w.cfg.LabelValues, Recall: all.share()}
	r.Rare.Rounds, r.Rare.Asked = spreadOf(rounds), spreadOf(asked)
}
