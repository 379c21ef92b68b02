package dashboard

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"net/http"
	"net/url"

	"github.com/orthant/orthant/node/internal/rpc"
)

// maxViews bounds the views that are worked out at once, for each may cost a lookup.
const maxViews = 16

// A View answers one kind of request with JSON.
type View func(context.Context, url.Values) ([]byte, error)

// JSON makes a view of a function.
func JSON[T any](get func(context.Context, url.Values) (T, error)) View {
	return func(ctx context.Context, query url.Values) ([]byte, error) {
		value, err := get(ctx, query)
		if err != nil {
			return nil, err
		}
		return json.Marshal(value)
	}
}

type api struct {
	source Source
	busy   chan struct{}
}

func newAPI(source Source) api { return api{source, make(chan struct{}, maxViews)} }

func (a api) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	view, ok := a.source.Views[r.PathValue("view")]
	if !ok {
		http.NotFound(w, r)
		return
	}
	// Another site's page cannot read the answer, but could still set off lookups.
	if site := r.Header.Get("Sec-Fetch-Site"); site == "cross-site" || site == "same-site" {
		http.Error(w, "only the dashboard's own page may ask", http.StatusForbidden)
		return
	}
	select {
	case a.busy <- struct{}{}:
		defer func() { <-a.busy }()
	default:
		http.Error(w, fmt.Sprintf("past the limit of %d requests at once; try again", maxViews), http.StatusTooManyRequests)
		return
	}
	body, err := view(r.Context(), r.URL.Query())
	switch {
	case err == nil:
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write(body)
	case errors.Is(err, rpc.ErrInvalid):
		http.Error(w, err.Error(), http.StatusBadRequest)
	default:
		http.Error(w, err.Error(), http.StatusServiceUnavailable)
	}
}
