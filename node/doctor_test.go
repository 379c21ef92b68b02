package node

import (
	"testing"

	"github.com/orthant/orthant/node/internal/doctor"
)

// The API spells its constants out, so that its documentation shows the values that JSON has.
func TestTheDoctorUsesTheWordsOfTheAPI(t *testing.T) {
	for public, used := range map[FindingKind]FindingKind{
		FindingOK:           doctor.OK,
		FindingNote:         doctor.Note,
		FindingNotListening: doctor.NotListening,
		FindingNoAnswer:     doctor.NoAnswer,
		FindingWrongID:      doctor.WrongID,
		FindingWrongKey:     doctor.WrongKey,
		FindingNoMember:     doctor.NoMember,
		FindingOtherAxes:    doctor.OtherAxes,
		FindingNotDialable:  doctor.NotDialable,
		FindingDuplicate:    doctor.Duplicate,
		FindingNoSandbox:    doctor.NoSandbox,
		SandboxSubject:      doctor.SandboxSubject,
	} {
		if public != used {
			t.Errorf("%s is reported as %s", public, used)
		}
	}
}
