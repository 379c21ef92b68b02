package files

import "sync"

// Hashes lets several scans, which may run at once, read each file only once. The zero value is ready to use.
type Hashes struct {
	mu       sync.Mutex
	bySource map[string]*hashed
}

type hashed struct {
	once    sync.Once
	imprint imprint
	err     error
}

// of reads the file every time if h is nil.
func (h *Hashes) of(source string) (imprint, error) {
	if h == nil {
		return imprintOf(source)
	}
	h.mu.Lock()
	if h.bySource == nil {
		h.bySource = map[string]*hashed{}
	}
	file := h.bySource[source]
	if file == nil {
		file = &hashed{}
		h.bySource[source] = file
	}
	h.mu.Unlock()
	file.once.Do(func() { file.imprint, file.err = imprintOf(source) })
	return file.imprint, file.err
}
