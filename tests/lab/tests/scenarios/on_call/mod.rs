//! What the person on call sees and uses: the status, the alerts, the events and the doctor.

mod alerts;
mod cloudwatch;
mod doctor;
mod events;
mod faults;
mod runbooks;
mod screen;
