# A small heap with an object of each kind that the census reads in its own way.
Pair = Struct.new(:left, :right)

class Plain
  def initialize(number)
    (number % 20).times { instance_variable_set(:"@v#{_1}", "value #{_1}") }
  end
end

HELD = Array.new(200) do |number|
  text = "x" * (number * 5)
  tables = [Array.new(number, text), (0..number % 20).to_h { [_1, text[1..]] }]
  [Plain.new(number), Pair.new(text, 1 << number), tables, :"name#{number}", -> { number }]
end
GC.start
Process.kill(:STOP, Process.pid)
sleep
