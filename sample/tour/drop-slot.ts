import { CHANGE_STREAM } from '../src/database/schema.js';

/** Drops the shop's replication slot, if there is one. A slot in use must lose its reader first. */
export const DROP_SLOT = `
  do $$ begin
    for try in 1..500 loop
      begin
        perform pg_drop_replication_slot(slot_name) from pg_replication_slots
        where slot_name = '${CHANGE_STREAM}' and database = current_database();
        return;
      exception when object_in_use then
        perform pg_terminate_backend(active_pid) from pg_replication_slots where slot_name = '${CHANGE_STREAM}';
        perform pg_sleep(0.01);
      end;
    end loop;
    raise 'The slot ${CHANGE_STREAM} is still in use';
  end $$`;
