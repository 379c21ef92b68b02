package decide

// Idle reports whether nothing would be lost by closing the job.
func (m *Manager) Idle() bool {
	return m.run == nil && !m.line.joined && m.fleet == nil && m.writing == nil && len(m.requests)+len(m.awaitingCommit) == 0
}
