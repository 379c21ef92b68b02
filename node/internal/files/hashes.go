package files

import "sync"

// Hashes lets several scans, which may run at once, read each file only once. The zero value is ready to use.
type Hashes struct {
	mu       sync.Mutex
	bySource map[string]*hashed
}

type hashed struct {
	once   sync.Once
	digest Digest
	size   int64
	err    error
}

// of reads the file every time if h is nil.
func (h *Hashes) of(source string) (Digest, int64, error) {
	if h == nil {
		return hashFile(source)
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
	file.once.Do(func() { file.digest, file.size, file.err = hashFile(source) })
	return file.digest, file.size, file.err
}
